#include "dtrain/pt2/condition.hpp"

#include <algorithm>
#include <map>

namespace dtrain::pt2 {
namespace {

using Result = std::optional<int64_t>;

Result floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || (b == -1 && a == INT64_MIN)) return std::nullopt;
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Result floor_remainder(int64_t a, int64_t b) {
  if (!floor_quotient(a, b)) return std::nullopt;
  return (a % b) + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

Result checked_product(int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a) ? Result() : a; }

Result checked_power(int64_t base, int64_t exponent) {
  if (exponent < 0 || exponent > 64) return std::nullopt;
  Result result = 1;
  for (int64_t i = 0; result && i < exponent; ++i) result = checked_product(*result, base);
  return result;
}

template <class Operation>
Result always(int64_t a, int64_t b) {
  return Operation()(a, b);
}

}  // namespace

std::optional<int64_t> integer_operation(std::string_view name, int64_t a, int64_t b) {
  static const std::map<std::string_view, Result (*)(int64_t, int64_t)> operations = {
      {"add", [](int64_t x, int64_t y) { return __builtin_add_overflow(x, y, &x) ? Result() : x; }},
      {"sub", [](int64_t x, int64_t y) { return __builtin_sub_overflow(x, y, &x) ? Result() : x; }},
      {"mul", checked_product},
      {"floordiv", floor_quotient},
      {"mod", floor_remainder},
      {"pow", checked_power},
      {"lshift",
       [](int64_t x, int64_t y) { return y < 0 || y > 62 ? Result() : checked_product(x, 1L << y); }},
      {"rshift", [](int64_t x, int64_t y) { return y < 0 || y > 62 ? Result() : x >> y; }},
      {"sym_max", [](int64_t x, int64_t y) -> Result { return std::max(x, y); }},
      {"sym_min", [](int64_t x, int64_t y) -> Result { return std::min(x, y); }},
      {"and_", always<std::bit_and<>>},
      {"or_", always<std::bit_or<>>},
      {"eq", always<std::equal_to<>>},
      {"ne", always<std::not_equal_to<>>},
      {"lt", always<std::less<>>},
      {"le", always<std::less_equal<>>},
      {"gt", always<std::greater<>>},
      {"ge", always<std::greater_equal<>>}};
  const auto found = operations.find(name);
  return found == operations.end() ? std::nullopt : found->second(a, b);
}

bool Condition::holds(std::span<const std::vector<int64_t>> shapes) const {
  std::vector<int64_t> stack;
  for (const auto& item : formula) {
    if (const auto* number = std::get_if<int64_t>(&item)) {
      stack.push_back(*number);
    } else if (const auto* size = std::get_if<Axis>(&item)) {
      if (size->argument >= shapes.size() || size->axis >= shapes[size->argument].size()) return false;
      stack.push_back(shapes[size->argument][size->axis]);
    } else {
      if (stack.size() < 2) return false;
      const Result result = integer_operation(std::get<std::string>(item), stack.end()[-2], stack.back());
      if (!result) return false;
      stack.pop_back();
      stack.back() = *result;
    }
  }
  return stack.size() == 1 && stack.front() != 0;
}

std::vector<Condition::Axis> Condition::axes() const {
  std::vector<Axis> found;
  for (const auto& item : formula) {
    if (const auto* axis = std::get_if<Axis>(&item)) found.push_back(*axis);
  }
  return found;
}

}  // namespace dtrain::pt2
