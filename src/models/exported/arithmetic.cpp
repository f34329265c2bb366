// Python's arithmetic on sizes, which a graph has as nodes of their own.
#include <cmath>

#include "dtrain/pt2/condition.hpp"
#include "passes.hpp"

namespace dtrain::models::exported {
namespace {

using Number = const c10::IValue&;

double real_in(Number value) { return value.toScalar().toDouble(); }
c10::IValue whole(double value) { return c10::Scalar(value).toLong(); }

const std::map<std::string_view, c10::IValue (*)(Number)>& unary_operations() {
  static const std::map<std::string_view, c10::IValue (*)(Number)> operations = {
      {"neg", [](Number x) -> c10::IValue { return -x.toScalar(); }},
      {"pos", [](Number x) { return x; }},
      {"sym_not", [](Number x) -> c10::IValue { return !x.toScalar().toBool(); }},
      {"sym_float", [](Number x) -> c10::IValue { return real_in(x); }},
      {"sym_int", [](Number x) { return whole(real_in(x)); }},
      {"trunc", [](Number x) { return whole(real_in(x)); }},
      {"floor", [](Number x) { return whole(std::floor(real_in(x))); }},
      {"ceil", [](Number x) { return whole(std::ceil(real_in(x))); }},
      {"sym_sqrt", [](Number x) -> c10::IValue { return std::sqrt(real_in(x)); }},
      {"_sym_sqrt", [](Number x) -> c10::IValue { return std::sqrt(real_in(x)); }}};
  return operations;
}

template <class Operation>
c10::IValue on_reals(double a, double b) {
  return Operation()(a, b);
}

const std::map<std::string_view, c10::IValue (*)(double, double)>& real_operations() {
  static const std::map<std::string_view, c10::IValue (*)(double, double)> operations = {
      {"add", on_reals<std::plus<>>},
      {"sub", on_reals<std::minus<>>},
      {"mul", on_reals<std::multiplies<>>},
      {"truediv", on_reals<std::divides<>>},
      {"floordiv", [](double a, double b) -> c10::IValue { return std::floor(a / b); }},
      {"mod", [](double a, double b) -> c10::IValue { return a - (b * std::floor(a / b)); }},
      {"pow", [](double a, double b) -> c10::IValue { return std::pow(a, b); }},
      {"sym_max", [](double a, double b) -> c10::IValue { return std::max(a, b); }},
      {"sym_min", [](double a, double b) -> c10::IValue { return std::min(a, b); }},
      {"eq", on_reals<std::equal_to<>>},
      {"ne", on_reals<std::not_equal_to<>>},
      {"lt", on_reals<std::less<>>},
      {"le", on_reals<std::less_equal<>>},
      {"gt", on_reals<std::greater<>>},
      {"ge", on_reals<std::greater_equal<>>}};
  return operations;
}

c10::IValue binary_operation(const std::string& name, Number a, Number b) {
  const auto on_floats = real_operations().find(name);
  const bool has_floats = on_floats != real_operations().end();
  if (has_floats) {
    c10::IValue result = on_floats->second(real_in(a), real_in(b));
    const bool is_fraction = name == "truediv" || (name == "pow" && real_in(b) < 0);
    if (a.isDouble() || b.isDouble() || is_fraction || result.isBool()) return result;
  }
  const std::optional<int64_t> result =
      pt2::integer_operation(name, a.toScalar().toLong(), b.toScalar().toLong());
  if (!result) throw std::runtime_error("it divides by zero, or overflows");
  return !has_floats && a.isBool() && b.isBool() ? c10::IValue(*result != 0) : c10::IValue(*result);
}

}  // namespace

Instruction::Kernel arithmetic_kernel(std::string_view target) {
  const std::vector<std::string_view> parts = split(target, ".");
  if (parts.size() != 2 || (parts[0] != "_operator" && parts[0] != "torch" && parts[0] != "math")) {
    return nullptr;
  }
  const std::string name(parts[1]);
  if (name == "sym_ite") {
    return [](Frame&, Values& stack) { stack = {stack.at(stack.at(0).toBool() ? 1 : 2)}; };
  }
  if (const auto unary = unary_operations().find(name); unary != unary_operations().end()) {
    return [operation = unary->second](Frame&, Values& stack) { stack = {operation(stack.at(0))}; };
  }
  if (!real_operations().contains(name) && !pt2::integer_operation(name, 1, 1)) return nullptr;
  return [name](Frame&, Values& stack) { stack = {binary_operation(name, stack.at(0), stack.at(1))}; };
}

}  // namespace dtrain::models::exported
