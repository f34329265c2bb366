// Activation checkpointing: a block keeps only its inputs, and runs again in the backward pass.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <ranges>

#include "dtrain/core/arithmetic.hpp"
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
  /// The inputs that may get a gradient from the outputs, and those that change after the block has read
  /// them.
  std::set<Slot> differentiable;
  std::set<Slot> changing;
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
      if (!given[i].isTensor()) {
        others.emplace_back(slot, given[i]);
        continue;
      }
      // The second run gets copies of the buffers as they were, so that BatchNorm's move only once.
      const at::Tensor kept =
          block->changing.contains(slot) ? given[i].toTensor().clone() : given[i].toTensor();
      if (kept.requires_grad() && block->differentiable.contains(slot)) {
        trained_slots.push_back(slot);
        trained.push_back(kept);
      } else {
        others.emplace_back(slot, kept.detach());
      }
    }
  }

  /// Runs the block with autograd, on leaves that stand for its input tensors, and returns its outputs.
  [[nodiscard]] Tensors run_again(const Tensors& leaves) const {
    Dropout same_masks = dropout;
    Frame frame{.values = Values(block->program.slots), .dropout = &same_masks, .device = device};
    for (const auto& [slot, value] : others) frame.values[slot] = value;
    for (size_t i = 0; i < leaves.size(); ++i) frame.values[trained_slots[i]] = leaves[i];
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
  std::vector<Slot> trained_slots;
  /// The values of those slots, until autograd takes them over.
  Tensors trained;
  std::vector<std::pair<Slot, c10::IValue>> others;
};

/// The block's weights are among the inputs, so that each gets its gradient once, and its hook fires once.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs, BlockCall* call,
                         Frame* frame) {
    for (const Slot slot : call->block->inputs) {
      if (frame->values[slot].isTensor()) frame->values[slot] = frame->values[slot].toTensor().detach();
    }
    // Detached inputs build no graph, and with autograd on the block gets the kernels of its second run.
    const at::AutoGradMode as_in_training(true);
    call->block->program.run(*frame);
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
    const Tensors leaves = c10::fmap(context->get_saved_variables(),
                                     [](const at::Tensor& input) { return input.detach().requires_grad_(); });
    const Tensors outputs = call->run_again(leaves);
    Tensors roots;
    Tensors root_gradients;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad() || !grad_outputs[i].defined()) continue;
      roots.push_back(outputs[i]);
      root_gradients.push_back(grad_outputs[i]);
    }
    Tensors gradients;
    if (!roots.empty()) {
      gradients = torch::autograd::grad(roots, leaves, root_gradients, /*retain_graph=*/false,
                                        /*create_graph=*/false, /*allow_unused=*/true);
    }
    gradients.resize(leaves.size() + 2);
    return gradients;
  }
};

void run_block(const std::shared_ptr<const RecomputedBlock>& block, const Frame& outer, Values& stack) {
  Frame frame = outer;
  const auto call =
      at::GradMode::is_enabled() ? c10::make_intrusive<BlockCall>(block, frame, stack) : nullptr;
  if (call && !call->trained.empty()) {
    const Tensors inputs = std::exchange(call->trained, {});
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

/// Returns the slots that a gradient can reach from the program's outputs.
std::set<Slot> differentiable_slots(const Program& program) {
  std::set<Slot> reached(program.outputs.begin(), program.outputs.end());
  for (const Instruction& instruction : std::views::reverse(program.instructions)) {
    if (instruction.mode.no_grad || instruction.gives_number || instruction.name == "aten::detach") continue;
    const auto is_reached = [&](Slot slot) { return reached.contains(slot); };
    if (!instruction.writes && std::ranges::none_of(instruction.outputs, is_reached)) continue;
    std::ranges::copy(instruction.inputs(), std::inserter(reached, reached.end()));
  }
  return reached;
}

/// What a whole program writes to in place.
struct Writes {
  explicit Writes(const Program& program) : owners(program.memory_owners()), last(program.slots, -1) {
    for (int64_t i = 0; i < std::ssize(program.instructions); ++i) {
      const Instruction& instruction = program.instructions[i];
      for (const Slot slot : instruction.outputs) {
        if (instruction.writes && slot != kNoSlot) last[owners[slot]] = i;
      }
    }
  }

  std::vector<Slot> owners;
  /// For each owner of memory, the last instruction that writes to it.
  std::vector<int64_t> last;
};

/// Finds the inputs that must be copied. Throws InputError where a change in place would have to reach across
/// the block's edge, which autograd does not see through. `place` has the block's instructions in the
/// program.
void find_changing_inputs(RecomputedBlock& block, Range place, const Writes& writes,
                          const StateInputs& state) {
  std::multiset<Slot> shared;
  std::set<Slot> written_within;
  for (const Instruction& instruction : block.program.instructions) {
    for (const Slot slot : instruction.outputs) {
      if (instruction.writes && slot != kNoSlot) written_within.insert(writes.owners[slot]);
    }
  }
  for (const Slot slot : block.program.outputs) shared.insert(writes.owners[slot]);
  bool crosses_edge = std::ranges::any_of(
      shared, [&](Slot owner) { return shared.count(owner) > 1 && writes.last[owner] >= place.end; });
  for (const Slot slot : block.inputs) {
    const Slot owner = writes.owners[slot];
    const bool is_buffer = state.contains(owner) && !state.at(owner).is_parameter;
    if (!is_buffer && writes.last[owner] < place.begin) continue;
    block.changing.insert(slot);
    crosses_edge |= !is_buffer && (written_within.contains(owner) || shared.contains(owner));
  }
  if (!crosses_edge) return;
  throw InputError(
      "model.recompute: the block {} changes its input in place, or returns a view that is changed later. "
      "Name the block around it.",
      block.name);
}

Instruction as_one_instruction(RecomputedBlock block, Range place, const Writes& writes,
                               const StateInputs& state) {
  block.program.plan_memory();
  block.draws = std::ranges::any_of(block.program.instructions, &Instruction::draws);
  block.differentiable = differentiable_slots(block.program);
  std::ranges::copy(block.program.inputs(), std::back_inserter(block.inputs));
  find_changing_inputs(block, place, writes, state);
  const auto shared = std::make_shared<const RecomputedBlock>(std::move(block));
  return {.name = kRecompute,
          .operands = c10::fmap(shared->inputs, Operand::in),
          .outputs = shared->program.outputs,
          .kernel = [shared](Frame& frame, Values& stack) { run_block(shared, frame, stack); },
          .line = shared->program.instructions.front().line,
          .draws = shared->draws};
}

}  // namespace

std::string block_around(const Instruction& instruction, std::span<const std::string> patterns) {
  const auto found = std::ranges::find_if(
      instruction.modules, [&](const std::string& path) { return matches_any_pattern(patterns, path); });
  return found == instruction.modules.end() ? "" : *found;
}

void recompute_blocks(Program& program, const StateInputs& state, std::span<const std::string> patterns) {
  std::set<std::string> modules;
  std::map<Slot, size_t> last_reader;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    modules.insert(program.instructions[i].modules.begin(), program.instructions[i].modules.end());
    for (const Slot slot : program.instructions[i].inputs()) last_reader[slot] = i;
  }
  for (const Slot slot : program.outputs) last_reader[slot] = SIZE_MAX;
  check_patterns("model.recompute", patterns, std::vector(modules.begin(), modules.end()));

  const Writes writes(program);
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
    const Range place{.begin = static_cast<int64_t>(next - block.program.instructions.size()),
                      .end = static_cast<int64_t>(next)};
    program.instructions.push_back(as_one_instruction(std::move(block), place, writes, state));
  }
}

}  // namespace dtrain::models::exported
