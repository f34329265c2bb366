// Binds a graph's nodes to the dispatcher's operators.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/version.h>

#include "dtrain/core/error.hpp"
#include "passes.hpp"

namespace dtrain::models::exported {
namespace {

struct ItemConverter {
  using Item = Operand::Item;

  Item operator()(std::monostate /*none*/) const { return {}; }
  Item operator()(pt2::OwnDevice /*device*/) const { return {}; }
  Item operator()(pt2::InSlot value) const { return {.slot = value.slot}; }
  Item operator()(pt2::Type type) const { return {.constant = scalar_type_of(type)}; }
  Item operator()(pt2::StridedLayout /*layout*/) const { return {.constant = at::kStrided}; }
  Item operator()(pt2::Complex value) const {
    return {.constant = c10::complex(value.real, value.imaginary)};
  }
  Item operator()(pt2::MemoryFormat format) const {
    using enum at::MemoryFormat;
    return {.constant = std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}.at(
                static_cast<size_t>(format) - 1)};
  }
  template <class Plain>
  Item operator()(const Plain& value) const {
    return {.constant = value};
  }
};

Operand operand_of(const pt2::Argument& argument) {
  Operand operand{.form = argument.is_list ? Operand::Form::list : Operand::Form::any};
  for (const pt2::Item& item : argument.items) operand.items.push_back(std::visit(ItemConverter(), item));
  return operand;
}

Operand::Form list_form(const c10::TypePtr& element) {
  using enum Operand::Form;
  switch (element->kind()) {
    case c10::TypeKind::IntType:
    case c10::TypeKind::SymIntType:
      return integers;
    case c10::TypeKind::FloatType:
      return reals;
    case c10::TypeKind::BoolType:
      return booleans;
    case c10::TypeKind::TensorType:
      return tensors;
    case c10::TypeKind::OptionalType:
      return optional_tensors;
    default:
      return list;
  }
}

Operand operand_for(const c10::Argument& wanted, const pt2::Argument& given) {
  Operand operand = operand_of(given);
  if (!given.is_list && std::holds_alternative<std::monostate>(given.items.front())) return operand;
  const auto* optional = wanted.type()->castRaw<c10::OptionalType>();
  const c10::TypePtr type = optional == nullptr ? wanted.type() : optional->getElementType();
  if (const auto* list = type->castRaw<c10::ListType>()) {
    operand.form = list_form(list->getElementType());
    // One number stands for a list of them, as in a convolution's stride.
    if (!given.is_list) operand.items.resize(wanted.N().value_or(1), Operand::Item(operand.items.front()));
  } else if (!given.is_list) {
    if (type->kind() == c10::TypeKind::TensorType) operand.form = Operand::Form::tensor;
    if (type->kind() == c10::TypeKind::FloatType) operand.form = Operand::Form::real;
    if (type->kind() == c10::TypeKind::DeviceObjType) operand.form = Operand::Form::device;
  }
  return operand;
}

std::string at_line(const pt2::Node& node) { return node.line.empty() ? "" : "\n  " + node.line; }

c10::OperatorHandle find_operator(const pt2::Node& node) {
  const std::vector<std::string_view> parts = split(node.target, ".");
  const bool is_operator = node.target.starts_with("torch.ops.") && parts.size() == 5;
  const std::string name = is_operator ? fmt::format("{}::{}", parts[2], parts[3]) : "";
  // A model has no business with files.
  if (name == "aten::from_file" || name == "aten::save") {
    throw InputError("uses the operator {}, which reads or writes files. Remove it from the model.{}", name,
                     at_line(node));
  }
  const std::string overload(is_operator && parts[4] != "default" ? parts[4] : "");
  if (const auto found = c10::Dispatcher::singleton().findSchema({name, overload})) return *found;
  throw InputError("uses the unknown operator {}, which dtrain's LibTorch {} lacks. {}.{}",
                   excerpt(node.target), TORCH_VERSION,
                   is_operator && parts[2] != "aten" ? "Name the shared library that defines it in model.ops"
                                                     : "Export the model with that PyTorch",
                   at_line(node));
}

void bind_operator(const pt2::Node& node, Instruction& instruction) {
  const c10::OperatorHandle handle = find_operator(node);
  const c10::FunctionSchema& schema = handle.schema();
  instruction.name = c10::toString(schema.operator_name());
  size_t used = 0;
  for (const c10::Argument& wanted : schema.arguments()) {
    const auto given = std::ranges::find(node.arguments, wanted.name(), &pt2::Argument::name);
    const std::optional<c10::IValue>& otherwise = wanted.default_value();
    if (given != node.arguments.end()) {
      instruction.operands.push_back(operand_for(wanted, *given));
      ++used;
    } else if (otherwise) {
      instruction.operands.push_back(Operand::of(*otherwise));
    }
  }
  if (used != node.arguments.size() || instruction.operands.size() != schema.arguments().size()) {
    throw InputError(
        "calls {} with other arguments than it has in dtrain's LibTorch {}. Export the model with that "
        "PyTorch.{}",
        instruction.name, TORCH_VERSION, at_line(node));
  }
  instruction.kernel = [handle](Frame&, Values& stack) { handle.callBoxed(stack); };
  instruction.writes = schema.is_mutable();
  instruction.aliases = !schema.arguments().empty() && schema.arguments().front().alias_info() != nullptr;
  instruction.draws = handle.hasTag(at::Tag::nondeterministic_seeded);
  instruction.gives_number = schema.name().starts_with("aten::sym_");
  // Export drops a `contiguous` that did nothing then, but another kernel may give another layout.
  if (instruction.name == "aten::view") {
    instruction.kernel = [](Frame&, Values& stack) {
      stack = {stack[0].toTensor().reshape(stack[1].toIntVector())};
    };
  } else if (instruction.name == "aten::view_as") {
    instruction.kernel = [](Frame&, Values& stack) {
      stack = {stack[0].toTensor().reshape_as(stack[1].toTensor())};
    };
  }
}

Instruction::Kernel branch_kernel(std::string_view target) {
  if (target == pt2::kEitherBranch) {
    return [](Frame&, Values& stack) { stack = {stack.at(stack.at(0).isNone() ? 1 : 0)}; };
  }
  if (target != pt2::kTakesBranch) return nullptr;
  return [](Frame&, Values& stack) {
    const c10::IValue& predicate = stack.at(0);
    const bool truth =
        predicate.isTensor() ? predicate.toTensor().is_nonzero() : predicate.toScalar().toBool();
    stack = {truth == stack.at(1).toBool()};
  };
}

}  // namespace

Program compile(const pt2::Graph& graph) {
  Program program{.slots = graph.slots, .outputs = graph.outputs};
  for (const pt2::Node& node : graph.nodes) {
    // This asserts the example's device and type, which a GPU and autocast change.
    if (node.target == "torch.ops.aten._assert_tensor_metadata.default") continue;
    Instruction& instruction =
        program.instructions.emplace_back(Instruction{.name = node.target,
                                                      .outputs = node.outputs,
                                                      .kernel = arithmetic_kernel(node.target),
                                                      .mode = node.mode,
                                                      .line = node.line,
                                                      .modules = node.modules});
    instruction.gives_number = instruction.kernel != nullptr;
    if (!instruction.kernel) instruction.kernel = branch_kernel(node.target);
    if (instruction.kernel) {
      instruction.operands = c10::fmap(node.arguments, operand_of);
    } else {
      bind_operator(node, instruction);
    }
  }
  return program;
}

}  // namespace dtrain::models::exported
