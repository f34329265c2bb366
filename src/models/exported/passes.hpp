// The steps from a file's graph to the program that is run, in the order in which they are taken.
#pragma once

#include "dtrain/device/named_tensors.hpp"
#include "program.hpp"

namespace dtrain::models::exported {

/// A parameter or buffer, as a graph's input.
struct StateInput {
  std::string name;
  at::Tensor tensor;
  /// The module that the tensor is registered with.
  torch::nn::Module* owner = nullptr;
  bool is_parameter = false;
};
using StateInputs = std::map<Slot, StateInput>;

/// Binds each node to its operator. Throws InputError, without the file's name, for one that LibTorch lacks.
Program compile(const pt2::Graph& graph);
/// Returns the kernel of one of Python's operations on numbers, such as "_operator.add", or null.
Instruction::Kernel arithmetic_kernel(std::string_view target);

/// Returns the weights that are used as tables, and those of the last layer before each output.
std::vector<at::Tensor> find_outer_weights(const Program& program, const StateInputs& state);

/// Whether the program's results could change if an operation returned its result with the channels last.
bool depends_on_layout(const Program& program);
/// Runs the ordinary convolutions by dtrain's operation, and puts the channels of their weights last.
void use_own_convolutions(Program& program, const StateInputs& state);
/// Whether any BatchNorm of the program normalises by its batch's statistics.
bool has_batch_statistics(const Program& program);
/// Whether one such BatchNorm is in a branch of torch.cond, which only some ranks may take.
bool has_branching_statistics(const Program& program);
/// Fuses BatchNorm with the activation after it, unless `keeps_layout`. In training, it also follows
/// model.freeze, uses its running statistics where a channel has only one value, and is synchronised while
/// `*reducer` is set. `reducer` is null for evaluation, and otherwise must outlive the program.
/// Nothing is fused across the edge of a block that the patterns in `recomputed` select.
void use_own_norms(Program& program, const StateInputs& state, ops::StatisticsReducer* const* reducer,
                   bool keeps_layout, std::span<const std::string> recomputed);
/// Puts dtrain's operations in the place of the linear layers, norms, activations and dropout.
void use_own_operations(Program& program);
/// Puts dtrain's attention in the place of PyTorch's. `masks` are the arguments that dtrain makes from
/// lengths.
void use_own_attention(Program& program, const std::set<Slot>& masks);

/// The name of the instruction that `use_own_operations` makes of a linear layer. Its operands are the input,
/// the weight, the bias, and whether the weight is [inputs, outputs].
constexpr const char* kLinear = "dtrain::linear";
/// The name of the instruction that it makes of a dropout.
constexpr const char* kDropout = "dtrain::dropout";
/// Makes an instruction that is like `model` in its mode and its place, and that computes one tensor.
Instruction like(const Instruction& model, std::string name, std::vector<Operand> operands,
                 std::function<at::Tensor(Frame&, const Values&)> compute);

/// Gives LoRA's two factors to each weight that `patterns` select, and adds their product's effect to its
/// linear layers in all the programs. Throws InputError if a pattern selects no linear layer.
void add_adapters(std::span<const std::pair<Program*, StateInputs*>> programs, const NamedTensors& parameters,
                  const ModelConfig& config, int64_t seed);

/// The name of the instruction that runs a block of `recompute_blocks`.
constexpr const char* kRecompute = "dtrain::recompute";
/// Returns the outermost module around the instruction that a pattern selects, or "".
std::string block_around(const Instruction& instruction, std::span<const std::string> patterns);
/// Makes each block that `patterns` select one instruction, which keeps only its inputs, and runs again in
/// backward. Throws InputError if a pattern selects no block.
void recompute_blocks(Program& program, const StateInputs& state, std::span<const std::string> patterns);

/// A program in two parts, of which the first need not run again while only some inputs change.
struct SplitProgram {
  Program fixed;
  Program varying;
};
SplitProgram split_by_dependence(const Program& program, const std::set<Slot>& varying_inputs);

}  // namespace dtrain::models::exported
