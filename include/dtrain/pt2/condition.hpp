#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace dtrain::pt2 {

/// Applies Python's operation of this name, such as "floordiv" or "le", with 1 and 0 for true and false.
/// Returns nullopt for another name, a division by zero or an overflow.
std::optional<int64_t> integer_operation(std::string_view name, int64_t a, int64_t b);

/// A condition on the sizes of a graph's arguments, outside which the graph is not the model.
struct Condition {
  struct Axis {
    size_t argument = 0;
    size_t axis = 0;
  };

  /// Numbers, sizes and the names of integer operations, in postfix order.
  std::vector<std::variant<int64_t, Axis, std::string>> formula;
  /// The condition as a user would write it, and the line of the model that it comes from, if that is known.
  std::string text;
  std::string line;

  [[nodiscard]] bool holds(std::span<const std::vector<int64_t>> shapes) const;
  [[nodiscard]] std::vector<Axis> axes() const;
};

}  // namespace dtrain::pt2
