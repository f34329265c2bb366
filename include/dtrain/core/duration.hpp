#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dtrain {

/// An amount of training, in steps, epochs or wall-clock time: `200steps`, `10epochs` or `30min`.
struct Duration {
  enum class Unit : uint8_t { steps, epochs, seconds };

  double amount = 0;
  Unit unit = Unit::steps;

  static constexpr Duration steps(double n) { return {.amount = n, .unit = Unit::steps}; }
  static constexpr Duration epochs(double n) { return {.amount = n, .unit = Unit::epochs}; }
  static constexpr Duration seconds(double n) { return {.amount = n, .unit = Unit::seconds}; }

  /// Parses text such as "10epochs". Throws an InputError that says which forms are allowed.
  static Duration parse(std::string_view text);
  [[nodiscard]] std::string str() const;

  [[nodiscard]] bool is_time() const { return unit == Unit::seconds; }
  /// Converts steps or epochs to steps, rounding up. Must not be called if `is_time()`.
  [[nodiscard]] int64_t in_steps(int64_t steps_per_epoch) const;

  bool operator==(const Duration&) const = default;
};

/// Rounds a step count up, but ignores floating-point error: 2.0000000000001 gives 2, not 3.
int64_t ceil_steps(double steps);

}  // namespace dtrain
