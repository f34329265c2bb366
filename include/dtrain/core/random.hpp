#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace dtrain {

/// Names a stream of random numbers by what it is for: `RandomKey(seed).with("dropout").with(step)`.
/// Nothing is carried from one step to the next, so no result depends on who computes it, or when.
/// It serves as a digest too.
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

/// SplitMix64. The standard library's distributions differ between versions, so they are not used.
class Generator {
 public:
  explicit Generator(RandomKey key) : state_(key.bits()) {}

  uint64_t next();
  /// Uniform in [0, bound).
  int64_t below(int64_t bound);
  /// Uniform in [0, 1).
  double uniform();

  /// Fisher and Yates's way. Places are drawn some swaps ahead, so that their cache misses overlap.
  template <class T>
  void shuffle(std::span<T> items) {
    std::array<int64_t, 32> places{};
    for (int64_t left = std::ssize(items); left > 1;) {
      const auto drawn = std::span(places).first(std::min(std::ssize(places), left - 1));
      for (int64_t bound = left; int64_t& place : drawn) {
        place = below(bound--);
        __builtin_prefetch(&items[place]);
      }
      for (const int64_t place : drawn) std::swap(items[--left], items[place]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace dtrain
