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
    if (item.constant.isIntList()) {
      std::ranges::copy(item.constant.toIntVector(), std::back_inserter(numbers));
    }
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

/// A library's operator may rely on a `contiguous` that export dropped, since it did nothing then.
bool sees_memory_order(const std::string& name) {
  const bool is_librarys =
      name.find("::") != std::string::npos && !name.starts_with("aten::") && !name.starts_with("dtrain::");
  return is_librarys || name.find("strided") != std::string::npos || name == "aten::view_as_complex" ||
         name == "aten::view.dtype";
}

}  // namespace

bool depends_on_layout(const Program& program) {
  static const std::set<std::string_view> reshapes = {
      "aten::view",  "aten::view_as",   "aten::reshape", "aten::reshape_as", "aten::flatten.using_ints",
      "aten::ravel", "aten::contiguous"};
  const std::vector<Slot> owners = program.memory_owners();
  // A reshape that is a view in one layout is a copy in another, which a later write would miss.
  std::set<Slot> reshaped;
  // A map of one pixel is the same in both layouts.
  std::set<Slot> pixels;
  const auto is_reshaped = [&](Slot slot) { return reshaped.contains(owners[slot]); };
  for (const Instruction& one : program.instructions) {
    if (sees_memory_order(one.name) || std::ranges::any_of(one.written(), is_reshaped)) return true;
    const Slot first = one.operands.empty() ? kNoSlot : one.operands.front().slot();
    if (first == kNoSlot) continue;
    if (one.name == "aten::adaptive_avg_pool2d" && for_both_axes(one.operands[1]) == 1) {
      pixels.insert(one.outputs.begin(), one.outputs.end());
    }
    if (reshapes.contains(one.name) && !pixels.contains(owners[first])) reshaped.insert(owners[first]);
  }
  return false;
}

void use_own_convolutions(Program& program, const StateInputs& state) {
  for (Instruction& instruction : program.instructions) {
    if (!is_same_convolution(instruction, state)) continue;
    const at::Tensor& filters = state.at(instruction.operands[kFilters].slot()).tensor;
    filters.set_data(filters.detach().contiguous(at::MemoryFormat::ChannelsLast));
    instruction.kernel = [stride = for_both_axes(instruction.operands[kStride]),
                          as_exported = instruction.kernel](Frame& frame, Values& stack) {
      const at::Tensor& x = stack[kImages].toTensor();
      if (x.dim() != 4) return as_exported(frame, stack);
      const at::Tensor y = ops::convolution(x, stack[kFilters].toTensor(), stride);
      const at::Tensor bias = tensor_or_none(stack[kFilterBias]);
      stack = {bias.defined() ? y.add_(bias.view({-1, 1, 1})) : y};
    };
  }
}

}  // namespace dtrain::models::exported
