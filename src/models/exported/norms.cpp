// A graph has each BatchNorm's mode fixed, whereas dtrain changes it for model.freeze and for a lone sample.
#include "passes.hpp"

namespace dtrain::models::exported {

void guard_norms(Program& program, const StateInputs& state) {
  constexpr size_t kRunningMean = 3;
  constexpr size_t kTraining = 5;
  for (Instruction& instruction : program.instructions) {
    const bool is_batch_norm = instruction.name == "aten::batch_norm";
    const bool is_norm = is_batch_norm || instruction.name == "aten::instance_norm";
    if (!is_norm && instruction.name != "aten::add_.Tensor") continue;
    const auto buffer = state.find(instruction.operands[is_norm ? kRunningMean : 0].slot());
    if (buffer == state.end() || (!is_norm && !buffer->second.name.ends_with("num_batches_tracked"))) {
      continue;
    }
    const torch::nn::Module* owner = buffer->second.owner;
    if (!is_norm) {
      instruction.kernel = [owner, count = instruction.kernel](Frame& frame, Values& stack) {
        owner->is_training() ? count(frame, stack) : stack.resize(1);
      };
      continue;
    }
    instruction.kernel = [owner, is_batch_norm, normalize = instruction.kernel](Frame& frame, Values& stack) {
      const at::Tensor& x = stack[0].toTensor();
      if (!owner->is_training() || (is_batch_norm && x.numel() == x.size(1))) stack[kTraining] = false;
      normalize(frame, stack);
    };
  }
}

}  // namespace dtrain::models::exported
