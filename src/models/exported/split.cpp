// A search calls a model again and again with the same source, which need be encoded only once.
#include "passes.hpp"

namespace dtrain::models::exported {

SplitProgram split_by_dependence(const Program& program, const std::set<Slot>& varying_inputs) {
  const auto reads_batch_size = [&](const Instruction& instruction) {
    return instruction.name == "aten::sym_size.int" &&
           varying_inputs.contains(instruction.operands[0].slot()) && instruction.operands[1].number() == 0;
  };
  // A tensor that is later written to varies from its start, and so does all that was computed from it.
  std::set<Slot> sources = varying_inputs;
  std::vector<bool> varies;
  for (size_t known = 0; std::exchange(known, sources.size()) < sources.size();) {
    varies = program.dependants(sources, reads_batch_size);
    for (Slot slot = 0; slot < program.slots; ++slot) {
      if (varies[slot]) sources.insert(slot);
    }
  }
  SplitProgram split{.fixed = {.slots = program.slots},
                     .varying = {.slots = program.slots, .outputs = program.outputs}};
  const auto is_varying = [&](Slot slot) { return slot != kNoSlot && varies[slot]; };
  for (const Instruction& instruction : program.instructions) {
    const bool is_fixed =
        reads_batch_size(instruction) || (std::ranges::none_of(instruction.inputs(), is_varying) &&
                                          std::ranges::none_of(instruction.outputs, is_varying));
    (is_fixed ? split.fixed : split.varying).instructions.push_back(instruction);
  }
  std::ranges::copy(split.varying.inputs(), std::back_inserter(split.fixed.outputs));
  split.fixed.plan_memory();
  split.varying.plan_memory();
  return split;
}

}  // namespace dtrain::models::exported
