#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace dtrain {

/// Identifies a stream of random numbers by its purpose: `RandomKey(seed).with("dropout").with(step)`. No
/// generator state is carried from one step to the next, so no result depends on which rank or thread
/// computes it, or when. A key also serves as a general 64-bit hash of its parts.
class RandomKey {
 public:
  explicit RandomKey(int64_t seed = 0);

  [[nodiscard]] RandomKey with(int64_t part) const;
  [[nodiscard]] RandomKey with(std::string_view part) const;
  [[nodiscard]] RandomKey with(RandomKey part) const { return with(static_cast<int64_t>(part.bits_)); }
  [[nodiscard]] uint64_t bits() const { return bits_; }

 private:
  uint64_t bits_;
};

/// A SplitMix64 generator. It has its own distributions, since the standard library's vary by version.
class RandomGenerator {
 public:
  explicit RandomGenerator(RandomKey key) : state_(key.bits()) {}

  uint64_t next();
  /// Returns a uniform random integer in [0, bound).
  int64_t below(int64_t bound);
  /// Returns a uniform random number in [0, 1).
  double uniform();

  /// A Fisher-Yates shuffle. Swap targets are drawn 32 at a time and prefetched, so cache misses overlap.
  template <class T>
  void shuffle(std::span<T> items) {
    std::array<int64_t, 32> targets{};
    for (int64_t left = std::ssize(items); left > 1;) {
      const auto drawn = std::span(targets).first(std::min(std::ssize(targets), left - 1));
      for (int64_t bound = left; int64_t& target : drawn) {
        target = below(bound--);
        __builtin_prefetch(&items[target]);
      }
      for (const int64_t target : drawn) std::swap(items[--left], items[target]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace dtrain
