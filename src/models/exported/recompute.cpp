// Activation checkpointing: a block keeps only its inputs, and runs again in the backward pass.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/patterns.hpp"
#include "dtrain/device/autocast.hpp"
#include "passes.hpp"

namespace dtrain::models::exported {
namespace {

using Tensors = torch::autograd::variable_list;

struct RecomputedBlock {
  std::string name;
  Program program;
  std::vector<Slot> inputs;
  std::set<Slot> buffers;
  bool draws = false;
};

at::Tensor generator_state(c10::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

void set_generator_state(c10::Device device, const at::Tensor& state) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

/// All that one call of a block needs to give the same results a second time, apart from its input tensors.
struct BlockCall : torch::CustomClassHolder {
  BlockCall(std::shared_ptr<const RecomputedBlock> called, const Frame& frame, const Values& given)
      : block(std::move(called)),
        dropout(*frame.dropout),
        device(frame.device),
        matmul_type(device::Autocast::matmul_dtype(device)),
        random(block->draws ? generator_state(device) : at::Tensor()) {
    for (size_t i = 0; i < given.size(); ++i) {
      const Slot slot = block->inputs[i];
      const bool is_tensor = given[i].isTensor();
      if (is_tensor && !block->buffers.contains(slot)) {
        tensor_slots.push_back(slot);
      } else {
        // The second run changes copies of the buffers as they were, so that BatchNorm's move only once.
        others.emplace_back(slot, is_tensor ? given[i].toTensor().clone() : given[i]);
      }
    }
  }

  /// Runs the block with autograd, on leaves that stand for its input tensors, and returns its outputs.
  [[nodiscard]] Tensors run_again(const Tensors& leaves) const {
    Dropout same_masks = dropout;
    Frame frame{.values = Values(block->program.slots), .dropout = &same_masks, .device = device};
    for (const auto& [slot, value] : others) frame.values[slot] = value;
    for (size_t i = 0; i < leaves.size(); ++i) frame.values[tensor_slots[i]] = leaves[i];
    const at::AutoGradMode with_gradients(true);
    const AutocastScope autocast(device, matmul_type);
    const at::Tensor later_random = block->draws ? generator_state(device) : at::Tensor();
    if (block->draws) set_generator_state(device, random);
    block->program.run(frame);
    if (block->draws) set_generator_state(device, later_random);
    Tensors outputs;
    for (const Slot slot : block->program.outputs) {
      if (frame.values[slot].isTensor()) outputs.push_back(frame.values[slot].toTensor());
    }
    return outputs;
  }

  std::shared_ptr<const RecomputedBlock> block;
  Dropout dropout;
  c10::Device device;
  at::ScalarType matmul_type;
  at::Tensor random;
  std::vector<Slot> tensor_slots;
  std::vector<std::pair<Slot, c10::IValue>> others;
};

/// The block's weights are among the inputs, so that each gets its gradient once, and its hook fires once.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs, BlockCall* call,
                         Frame* frame) {
    const auto versions = c10::fmap(inputs, [](const at::Tensor& input) { return input._version(); });
    for (size_t i = 0; i < inputs.size(); ++i) frame->values[call->tensor_slots[i]] = inputs[i].detach();
    call->block->program.run(*frame);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]._version() == versions[i]) continue;
      throw InputError(
          "has the block {} in model.recompute, but that changes its input in place. Name the block around "
          "it.",
          call->block->name);
    }
    Tensors outputs;
    for (const Slot slot : call->block->program.outputs) {
      // Autograd would forbid later changes in place to an output that it knows to be a view.
      if (frame->values[slot].isTensor()) outputs.push_back(frame->values[slot].toTensor().variable_data());
    }
    context->save_for_backward(inputs.vec());
    context->saved_data["call"] =
        c10::IValue::make_capsule(c10::intrusive_ptr<BlockCall>::reclaim_copy(call));
    context->set_materialize_grads(false);
    return outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grad_outputs) {
    const auto call = c10::static_intrusive_pointer_cast<BlockCall>(context->saved_data["call"].toCapsule());
    Tensors leaves;
    Tensors trained;
    for (const at::Tensor& input : context->get_saved_variables()) {
      leaves.push_back(input.detach().requires_grad_(input.requires_grad()));
      if (input.requires_grad()) trained.push_back(leaves.back());
    }
    const Tensors outputs = call->run_again(leaves);
    Tensors roots;
    Tensors root_gradients;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad() || !grad_outputs[i].defined()) continue;
      roots.push_back(outputs[i]);
      root_gradients.push_back(grad_outputs[i]);
    }
    Tensors gradients(leaves.size() + 2);
    if (roots.empty()) return gradients;
    const Tensors found = torch::autograd::grad(roots, trained, root_gradients, /*retain_graph=*/false,
                                                /*create_graph=*/false, /*allow_unused=*/true);
    for (size_t i = 0, next = 0; i < leaves.size(); ++i) {
      if (leaves[i].requires_grad()) gradients[i] = found[next++];
    }
    return gradients;
  }
};

void run_block(const std::shared_ptr<const RecomputedBlock>& block, const Frame& outer, Values& stack) {
  Frame frame = outer;
  const auto is_trained = [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().requires_grad();
  };
  if (at::GradMode::is_enabled() && std::ranges::any_of(stack, is_trained)) {
    const auto call = c10::make_intrusive<BlockCall>(block, frame, stack);
    const Tensors inputs =
        c10::fmap(call->tensor_slots, [&](Slot slot) { return frame.values[slot].toTensor(); });
    const Tensors outputs = Recomputed::apply(at::TensorList(inputs), call.get(), &frame);
    auto next = outputs.begin();
    for (const Slot slot : block->program.outputs) {
      if (frame.values[slot].isTensor()) frame.values[slot] = *next++;
    }
  } else {
    block->program.run(frame);
  }
  stack = c10::fmap(block->program.outputs, [&](Slot slot) { return frame.values[slot]; });
}

/// Returns the outermost module around the instruction that a pattern selects, or "".
std::string block_around(const Instruction& instruction, std::span<const std::string> patterns) {
  const auto found = std::ranges::find_if(
      instruction.modules, [&](const std::string& path) { return matches_any_pattern(patterns, path); });
  return found == instruction.modules.end() ? "" : *found;
}

Instruction as_one_instruction(RecomputedBlock block, const StateInputs& state) {
  block.program.plan_memory();
  block.draws = std::ranges::any_of(block.program.instructions, &Instruction::draws);
  for (const Slot slot : block.program.inputs()) {
    block.inputs.push_back(slot);
    if (state.contains(slot) && !state.at(slot).is_parameter) block.buffers.insert(slot);
  }
  const auto shared = std::make_shared<const RecomputedBlock>(std::move(block));
  return {.name = kRecompute,
          .operands = c10::fmap(shared->inputs, Operand::in),
          .outputs = shared->program.outputs,
          .kernel = [shared](Frame& frame, Values& stack) { run_block(shared, frame, stack); },
          .line = shared->program.instructions.front().line,
          .draws = shared->draws};
}

}  // namespace

void recompute_blocks(Program& program, const StateInputs& state, std::span<const std::string> patterns) {
  std::set<std::string> modules;
  std::map<Slot, size_t> last_reader;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    modules.insert(program.instructions[i].modules.begin(), program.instructions[i].modules.end());
    for (const Slot slot : program.instructions[i].inputs()) last_reader[slot] = i;
  }
  for (const Slot slot : program.outputs) last_reader[slot] = SIZE_MAX;
  check_patterns("model.recompute", patterns, std::vector(modules.begin(), modules.end()));

  const std::vector<Instruction> all = std::exchange(program.instructions, {});
  for (size_t next = 0; next < all.size();) {
    RecomputedBlock block{.name = block_around(all[next], patterns), .program = {.slots = program.slots}};
    if (block.name.empty()) {
      program.instructions.push_back(all[next++]);
      continue;
    }
    // Export puts a node that reads a size wherever that is first needed, and in any module's name.
    while (next < all.size() && (all[next].gives_number || block_around(all[next], patterns) == block.name)) {
      block.program.instructions.push_back(all[next++]);
    }
    for (const Instruction& instruction : block.program.instructions) {
      std::ranges::copy_if(instruction.outputs, std::back_inserter(block.program.outputs),
                           [&](Slot slot) { return last_reader[slot] >= next; });
    }
    program.instructions.push_back(as_one_instruction(std::move(block), state));
  }
}

}  // namespace dtrain::models::exported
