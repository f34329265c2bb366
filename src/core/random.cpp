#include "dtrain/core/random.hpp"

namespace dtrain {
namespace {

constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

RandomKey::RandomKey(int64_t seed) : bits_(mix(static_cast<uint64_t>(seed) + kGoldenGamma)) {}

RandomKey RandomKey::with(int64_t part) const {
  RandomKey key;
  key.bits_ = mix(mix(bits_ + kGoldenGamma) + static_cast<uint64_t>(part));
  return key;
}

RandomKey RandomKey::with(std::string_view part) const {
  RandomKey key = with(static_cast<int64_t>(part.size()));
  for (const char letter : part) key = key.with(static_cast<unsigned char>(letter));
  return key;
}

uint64_t RandomGenerator::next() { return mix(state_ += kGoldenGamma); }

// The modulo bias is at most bound / 2^64, far too small to affect a run.
int64_t RandomGenerator::below(int64_t bound) {
  return static_cast<int64_t>(next() % static_cast<uint64_t>(bound));
}

double RandomGenerator::uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

}  // namespace dtrain
