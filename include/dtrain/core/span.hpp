#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dtrain {

/// A stretch of a run: `10epochs`, `200steps` or `30min`.
struct Span {
  enum class Unit : uint8_t { steps, epochs, seconds };

  double amount = 0;
  Unit unit = Unit::steps;

  static constexpr Span steps(double n) { return {.amount = n, .unit = Unit::steps}; }
  static constexpr Span epochs(double n) { return {.amount = n, .unit = Unit::epochs}; }
  static constexpr Span seconds(double n) { return {.amount = n, .unit = Unit::seconds}; }

  /// Throws InputError, with the forms that are allowed.
  static Span parse(std::string_view text);
  [[nodiscard]] std::string str() const;

  [[nodiscard]] bool is_time() const { return unit == Unit::seconds; }
  /// The whole steps that cover it. Not for times.
  [[nodiscard]] int64_t in_steps(int64_t steps_per_epoch) const;

  bool operator==(const Span&) const = default;
};

/// Rounds up, but takes 2.0000000001 for the 2 that was meant.
int64_t whole_steps(double steps);

}  // namespace dtrain
