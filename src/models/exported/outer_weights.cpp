#include <ranges>

#include "passes.hpp"

namespace dtrain::models::exported {
namespace {

/// Whether the instruction looks rows of a matrix up, or adds the matrix, as is done with learnt positions.
bool reads_as_table(const Instruction& instruction) {
  const auto is_named = [&](std::string_view start) { return instruction.name.starts_with(start); };
  return std::ranges::any_of(
      std::array{"aten::embedding", "aten::index", "aten::add.", "aten::add_.", "aten::cat"}, is_named);
}

}  // namespace

std::vector<at::Tensor> find_outer_weights(const Program& program, const StateInputs& state) {
  const std::vector<Slot> owners = program.memory_owners();
  // A value is open if it reaches an output without being multiplied by a weight.
  std::set<Slot> open(program.outputs.begin(), program.outputs.end());
  std::vector<at::Tensor> found;
  for (const Instruction& instruction : std::views::reverse(program.instructions)) {
    if (instruction.gives_number) continue;
    const std::vector<Slot> inputs = instruction.inputs();
    const bool is_open =
        std::ranges::any_of(instruction.outputs, [&](Slot slot) { return open.contains(slot); });
    bool multiplies = false;
    for (const Slot slot : inputs) {
      const auto input = state.find(owners[slot]);
      if (input == state.end() || !input->second.is_parameter || !is_matrix(input->second.tensor)) continue;
      multiplies = !reads_as_table(instruction);
      if (is_open || !multiplies) found.push_back(input->second.tensor);
    }
    if (is_open && !multiplies) open.insert(inputs.begin(), inputs.end());
  }
  return found;
}

}  // namespace dtrain::models::exported
