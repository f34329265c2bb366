// Runs a graph's ordinary convolutions as the built-in models' are run, with the channels last.
#include "passes.hpp"

namespace dtrain::models::exported {
namespace {

enum ConvolutionOperand : uint8_t { kImages, kFilters, kFilterBias, kStride, kPadding, kDilation, kGroups };

/// The number that a constant operand has for both axes, or else -1.
int64_t for_both_axes(const Operand& operand) {
  std::vector<int64_t> numbers;
  for (const Operand::Item& item : operand.items) {
    if (item.slot != kNoSlot) return -1;
    if (item.constant.isIntList())
      std::ranges::copy(item.constant.toIntVector(), std::back_inserter(numbers));
    if (item.constant.isInt()) numbers.push_back(item.constant.toInt());
  }
  return !numbers.empty() && std::ranges::min(numbers) == std::ranges::max(numbers) ? numbers.front() : -1;
}

/// Whether the instruction is what `ops::convolution` computes, with one of the model's own weights.
bool is_same_convolution(const Instruction& instruction, const StateInputs& state) {
  const std::vector<Operand>& given = instruction.operands;
  if (instruction.name != "aten::conv2d" || !state.contains(given[kFilters].slot())) return false;
  const at::Tensor& weight = state.at(given[kFilters].slot()).tensor;
  return weight.dim() == 4 && weight.size(2) == weight.size(3) && weight.size(2) % 2 == 1 &&
         for_both_axes(given[kPadding]) == weight.size(2) / 2 && for_both_axes(given[kStride]) > 0 &&
         for_both_axes(given[kDilation]) == 1 && given[kGroups].number() == 1;
}

}  // namespace

bool depends_on_layout(const Program& program) {
  static const std::set<std::string_view> reshapes = {
      "aten::view",  "aten::view_as",   "aten::reshape", "aten::reshape_as", "aten::flatten.using_ints",
      "aten::ravel", "aten::contiguous"};
  const std::vector<Slot> owners = program.memory_owners();
  // A reshape that is a view in one layout is a copy in another, which a later write would miss.
  std::set<Slot> reshaped;
  for (const Instruction& instruction : program.instructions) {
    const std::string& name = instruction.name;
    if (name.find("strided") != std::string::npos || name == "aten::view_as_complex" ||
        name == "aten::view.dtype") {
      return true;
    }
    if (instruction.operands.empty() || instruction.operands.front().slot() == kNoSlot) continue;
    const Slot owner = owners[instruction.operands.front().slot()];
    if (instruction.writes && reshaped.contains(owner)) return true;
    if (reshapes.contains(name)) reshaped.insert(owner);
  }
  return false;
}

std::vector<at::Tensor> use_own_convolutions(Program& program, const StateInputs& state) {
  std::vector<at::Tensor> filters;
  if (depends_on_layout(program)) return filters;
  for (Instruction& instruction : program.instructions) {
    if (!is_same_convolution(instruction, state)) continue;
    filters.push_back(state.at(instruction.operands[kFilters].slot()).tensor);
    instruction.kernel = [stride = for_both_axes(instruction.operands[kStride]),
                          as_exported = instruction.kernel](Frame& frame, Values& stack) {
      const at::Tensor& x = stack[kImages].toTensor();
      if (x.dim() != 4) return as_exported(frame, stack);
      const at::Tensor y = ops::convolution(x, stack[kFilters].toTensor(), stride);
      const at::Tensor bias = tensor_or_none(stack[kFilterBias]);
      stack = {bias.defined() ? y.add_(bias.view({-1, 1, 1})) : y};
    };
  }
  return filters;
}

}  // namespace dtrain::models::exported
