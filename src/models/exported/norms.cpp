// A graph has each BatchNorm's mode fixed, whereas dtrain changes it for model.freeze, for a lone sample and
// for model.sync_norm.
#include "passes.hpp"
#include "pattern.hpp"

namespace dtrain::models::exported {
namespace {

constexpr std::string_view kBatchNorm = "aten::batch_norm";

enum NormOperand : uint8_t {
  kNormInput,
  kNormWeight,
  kNormBias,
  kRunningMean,
  kRunningVar,
  kNormTrains,
  kNormMomentum,
  kEpsilonOfNorm
};

/// How one BatchNorm of a program is run.
struct NormKernel {
  /// The module of its running statistics, whose mode it follows. It is null if there is none to follow.
  const torch::nn::Module* owner = nullptr;
  ops::StatisticsReducer* const* reducer = nullptr;
  bool may_fuse = false;
  ops::Activation activation = ops::Activation::none;
  Instruction::Kernel as_exported;

  /// Stands constants in for the tensors that a layer without an affine part or running statistics lacks.
  static ops::BatchNormState state_of(const Values& stack) {
    const at::Tensor& x = stack[kNormInput].toTensor();
    const auto given = [&](NormOperand operand, double otherwise) {
      return stack[operand].isNone() ? at::full({x.size(1)}, otherwise, x.options().dtype(at::kFloat))
                                     : stack[operand].toTensor();
    };
    return {.weight = given(kNormWeight, 1),
            .bias = given(kNormBias, 0),
            .running_mean = given(kRunningMean, 0),
            .running_var = given(kRunningVar, 1),
            .momentum = stack[kNormMomentum].toDouble(),
            .epsilon = stack[kEpsilonOfNorm].toDouble()};
  }

  void operator()(Frame& frame, Values& stack) const {
    const at::Tensor x = stack[kNormInput].toTensor();
    const bool trains = stack[kNormTrains].toBool() && (owner == nullptr || owner->is_training());
    const bool is_synchronised = trains && reducer != nullptr && *reducer != nullptr;
    if (is_synchronised ||
        (may_fuse && x.dim() == 4 && x.size(1) == stack[kRunningMean].toTensor().numel())) {
      ops::BatchNormState state = state_of(stack);
      if (is_synchronised) state.reducer = *reducer;
      stack = {ops::batch_norm(x, state, trains, activation)};
      return;
    }
    if (owner != nullptr && (!trains || x.numel() == x.size(1))) stack[kNormTrains] = false;
    as_exported(frame, stack);
    stack = {ops::activate(stack[0].toTensor(), activation)};
  }
};

const StateInput* state_in(const Operand& operand, const StateInputs& state) {
  const auto found = state.find(operand.slot());
  return found == state.end() ? nullptr : &found->second;
}

/// Whether the weight, the bias and the statistics are all the model's own fp32 vectors, of one size.
bool has_plain_state(const Instruction& norm, const StateInputs& state) {
  const StateInput* mean = state_in(norm.operands[kRunningMean], state);
  return mean != nullptr &&
         std::ranges::all_of(std::span(norm.operands).subspan(kNormWeight, 4), [&](const Operand& operand) {
           const StateInput* input = state_in(operand, state);
           return input != nullptr && input->tensor.scalar_type() == at::kFloat && input->tensor.dim() == 1 &&
                  input->tensor.numel() == mean->tensor.numel();
         });
}

/// The activation that `next` applies to the result of `norm`, if nothing else reads that result.
ops::Activation activation_after(const Instruction& norm, const Instruction& next, const Uses& uses) {
  const Slot result = norm.outputs.front();
  if (result == kNoSlot || uses.counts[result] != 1 || next.operands.size() != 1 ||
      next.operands.front().slot() != result || next.mode != norm.mode) {
    return ops::Activation::none;
  }
  if (next.name == "aten::relu" || next.name == "aten::relu_") return ops::Activation::relu;
  return next.name == "aten::silu" || next.name == "aten::silu_" ? ops::Activation::silu
                                                                 : ops::Activation::none;
}

/// A frozen layer neither counts its batches nor, if it is an InstanceNorm, takes their statistics.
void follow_owner(Instruction& instruction, const StateInputs& state) {
  const bool is_norm = instruction.name == "aten::instance_norm";
  if (!is_norm && instruction.name != "aten::add_.Tensor") return;
  const StateInput* buffer = state_in(instruction.operands[is_norm ? kRunningMean : 0], state);
  if (buffer == nullptr || (!is_norm && !buffer->name.ends_with("num_batches_tracked"))) return;
  instruction.kernel = [owner = buffer->owner, is_norm, run = instruction.kernel](Frame& frame,
                                                                                  Values& stack) {
    if (is_norm && !owner->is_training()) stack[kNormTrains] = false;
    is_norm || owner->is_training() ? run(frame, stack) : stack.resize(1);
  };
}

bool takes_batch_statistics(const Instruction& one) {
  return one.name == kBatchNorm && one.operands[kNormTrains].number() == 1;
}

}  // namespace

bool has_batch_statistics(const Program& program) {
  return std::ranges::any_of(program.instructions, takes_batch_statistics);
}

bool has_branching_statistics(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& one) {
    return takes_batch_statistics(one) && one.mode.condition != kNoSlot;
  });
}

void use_own_norms(Program& program, const StateInputs& state, ops::StatisticsReducer* const* reducer,
                   bool keeps_layout, std::span<const std::string> recomputed) {
  const bool is_training = reducer != nullptr;
  const Uses uses(program);
  std::vector<Instruction>& instructions = program.instructions;
  for (size_t i = 0; i < instructions.size(); ++i) {
    Instruction& norm = instructions[i];
    if (is_training) follow_owner(norm, state);
    if (norm.name != kBatchNorm) continue;
    const StateInput* mean = state_in(norm.operands[kRunningMean], state);
    NormKernel kernel{.owner = is_training && mean != nullptr ? mean->owner : nullptr,
                      .reducer = reducer,
                      .may_fuse = !keeps_layout && has_plain_state(norm, state),
                      .as_exported = norm.kernel};
    if (kernel.may_fuse && i + 1 < instructions.size() &&
        block_around(norm, recomputed) == block_around(instructions[i + 1], recomputed)) {
      kernel.activation = activation_after(norm, instructions[i + 1], uses);
    }
    if (kernel.activation != ops::Activation::none) {
      Instruction& activation = instructions[++i];
      norm.outputs = activation.outputs;
      activation.kernel = nullptr;
    }
    norm.kernel = std::move(kernel);
  }
  std::erase_if(instructions, [](const Instruction& instruction) { return !instruction.kernel; });
}

}  // namespace dtrain::models::exported
