// Puts dtrain's operations in the place of single nodes, and of the runs of nodes that spell one out.
#include "passes.hpp"
#include "pattern.hpp"

namespace dtrain::models::exported {
namespace {

constexpr std::string_view kAdd = "aten::add.Tensor";
constexpr std::string_view kMultiply = "aten::mul.Tensor";
constexpr std::string_view kPower = "aten::pow.Tensor_Scalar";

using Rewrite = std::optional<Instruction> (*)(const Instruction&, Match&);

bool is_same_value(const Operand& a, const Operand& b) { return a.slot() != kNoSlot && a.slot() == b.slot(); }

bool is_identity(const Instruction& instruction) {
  const std::vector<Operand>& operands = instruction.operands;
  if (instruction.name == "aten::dropout") return operands[1].number() == 0 || operands[2].number() == 0;
  // The backward pass of a slice fills a whole tensor, even where the slice is all of it.
  return instruction.name == "aten::slice.Tensor" && operands[2].number() == 0 &&
         operands[3].number() >= 0x1p62 && operands[4].number() == 1;
}

void drop_identities(Program& program) {
  // After x.unsqueeze_() or the like, a view of x and x itself would differ.
  const bool reshapes_in_place = std::ranges::any_of(program.instructions, [](const Instruction& one) {
    return one.writes &&
           (one.name.find("squeeze_") != std::string::npos || one.name.starts_with("aten::transpose_") ||
            one.name == "aten::t_" || one.name == "aten::detach_");
  });
  if (reshapes_in_place) return;
  std::vector<Slot> same(program.slots);
  std::iota(same.begin(), same.end(), 0);
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    for (Operand& operand : instruction.operands) {
      for (Operand::Item& item : operand.items) item.slot = item.slot == kNoSlot ? kNoSlot : same[item.slot];
    }
    if (is_identity(instruction) && instruction.mode == pt2::Mode() &&
        instruction.operands[0].slot() != kNoSlot && instruction.outputs.size() == 1 &&
        instruction.outputs[0] != kNoSlot) {
      same[instruction.outputs[0]] = instruction.operands[0].slot();
    } else {
      program.instructions.push_back(std::move(instruction));
    }
  }
  for (Slot& output : program.outputs) output = same[output];
}

/// GPT-2's linear layers are an `addmm` with a weight of [inputs, outputs].
std::optional<Instruction> rewrite_linear(const Instruction& last, Match& /*match*/) {
  const std::vector<Operand>& given = last.operands;
  const bool is_addmm = last.name == "aten::addmm" && given[3].number() == 1 && given[4].number() == 1;
  if (last.name != "aten::linear" && !is_addmm) return std::nullopt;
  const std::vector<Operand> operands = is_addmm
                                            ? std::vector{given[1], given[2], given[0], Operand::of(true)}
                                            : std::vector{given[0], given[1], given[2], Operand::of(false)};
  return like(last, kLinear, operands, [](Frame&, const Values& in) {
    const at::Tensor& x = in[0].toTensor();
    const at::Tensor weight = in[3].toBool() ? in[1].toTensor().t() : in[1].toTensor();
    const at::Tensor bias = tensor_or_none(in[2]);
    const bool is_plain =
        weight.dim() == 2 && (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1));
    return is_plain ? ops::linear(x, weight, bias) : at::linear(x, weight, bias);
  });
}

/// An embedding keeps its name, by which later passes and error messages know it.
std::optional<Instruction> rewrite_embedding(const Instruction& last, Match& /*match*/) {
  const std::vector<Operand>& given = last.operands;
  // The last two operands ask for gradients that are scaled by frequency, or sparse.
  if (last.name != "aten::embedding" || given[3].number() != 0 || given[4].number() != 0) return std::nullopt;
  return like(last, last.name, given, [](Frame&, const Values& in) {
    return ops::embedding(in[0].toTensor(), in[1].toTensor(), in[2].toInt());
  });
}

std::optional<Instruction> rewrite_layer_norm(const Instruction& last, Match& /*match*/) {
  if (last.name != "aten::layer_norm") return std::nullopt;
  const std::vector<Operand>& given = last.operands;
  if (given[1].items.size() != 1 || given[2].slot() == kNoSlot || given[3].slot() == kNoSlot) {
    return std::nullopt;
  }
  return like(
      last, "dtrain::layer_norm", {given[0], given[2], given[3], given[4]}, [](Frame&, const Values& in) {
        return ops::layer_norm(in[0].toTensor(), in[1].toTensor(), in[2].toTensor(), in[3].toDouble());
      });
}

Instruction rms_norm_of(const Instruction& last, const Operand& x, const Operand& weight, double epsilon) {
  return like(last, "dtrain::rms_norm", {x, weight}, [epsilon](Frame&, const Values& in) {
    const at::Tensor& values = in[0].toTensor();
    const at::Tensor& factors = in[1].toTensor();
    if (values.scalar_type() != at::kDouble && factors.sizes() == values.sizes().slice(values.dim() - 1)) {
      return ops::rms_norm(values, factors, epsilon);
    }
    return factors * (values * (values.square().mean(-1, /*keepdim=*/true) + epsilon).rsqrt());
  });
}

std::optional<Instruction> rewrite_rms_norm(const Instruction& last, Match& /*match*/) {
  if (last.name != "aten::rms_norm") return std::nullopt;
  const std::vector<Operand>& given = last.operands;
  const std::optional<double> epsilon = given[3].number();
  if (given[1].items.size() != 1 || given[2].slot() == kNoSlot || !epsilon) return std::nullopt;
  return rms_norm_of(last, given[0], given[2], *epsilon);
}

/// Matches weight × (x × rsqrt(mean(x²) + epsilon)), where `kSide` says which factor the weight is.
template <size_t kSide>
std::optional<Instruction> fuse_rms_norm(const Instruction& last, Match& match) {
  if (last.name != kMultiply || last.operands[kSide].slot() == kNoSlot) return std::nullopt;
  Operand normalized = last.operands[1 - kSide];
  if (match.comes_from(normalized, "aten::to.dtype")) {
    const std::span<const Operand> cast = match.take(normalized, "aten::to.dtype");
    match.require(cast[1].number() == static_cast<double>(at::kFloat));
    normalized = cast[0];
  }
  const std::span<const Operand> product = match.take(normalized, kMultiply);
  const std::span<const Operand> sum = match.take(match.take(product[1], "aten::rsqrt")[0], kAdd);
  const std::span<const Operand> mean = match.take(sum[0], "aten::mean.dim");
  const Operand& x = match.take_with(mean[0], kPower, 2);
  const std::optional<double> epsilon = sum[1].number();
  const bool is_of_rows = mean[1].items.size() == 1 && mean[1].items[0].constant == c10::IValue(-1) &&
                          mean[2].number() == 1 && !mean[3].number();
  if (!epsilon || !match.require(is_same_value(x, product[0]) && sum[2].number() == 1 && is_of_rows)) {
    return std::nullopt;
  }
  return rms_norm_of(last, x, last.operands[kSide], *epsilon);
}

Instruction gelu_of(const Instruction& last, const Operand& x, bool approximate) {
  return like(last, "dtrain::gelu", {x},
              [=](Frame&, const Values& in) { return ops::gelu(in[0].toTensor(), approximate); });
}

std::optional<Instruction> rewrite_gelu(const Instruction& last, Match& /*match*/) {
  if (last.name != "aten::gelu") return std::nullopt;
  return gelu_of(last, last.operands[0], last.operands[1].constant() == c10::IValue("tanh"));
}

/// Matches 0.5 x × (1 + tanh(√(2/π) × (x + 0.044715 x³))), as GPT-2 and T5 write it.
std::optional<Instruction> fuse_gelu(const Instruction& last, Match& match) {
  if (last.name != kMultiply) return std::nullopt;
  const Operand& x = match.take_with(last.operands[0], kMultiply, 0.5);
  const Operand& angle = match.take(match.take_with(last.operands[1], kAdd, 1), "aten::tanh")[0];
  const std::span<const Operand> sum = match.take(match.take_with(angle, kMultiply, std::sqrt(M_2_PI)), kAdd);
  const Operand& cubed = match.take_with(match.take_with(sum[1], kMultiply, 0.044715), kPower, 3);
  if (!match.require(is_same_value(x, sum[0]) && is_same_value(x, cubed) && sum[2].number() == 1)) {
    return std::nullopt;
  }
  return gelu_of(last, x, /*approximate=*/true);
}

template <size_t kSide>
std::optional<Instruction> fuse_swiglu(const Instruction& last, Match& match) {
  if (last.name != kMultiply || last.operands[1 - kSide].slot() == kNoSlot) return std::nullopt;
  const Operand& gate = match.take(last.operands[kSide], "aten::silu")[0];
  return like(last, "dtrain::swiglu", {gate, last.operands[1 - kSide]},
              [](Frame&, const Values& in) { return ops::swiglu(in[0].toTensor(), in[1].toTensor()); });
}

/// The operands are the input, the rate, and a residual or None.
at::Tensor keyed_dropout(Frame& frame, const Values& in) {
  return ops::dropout(in[0].toTensor(), tensor_or_none(in[2]),
                      frame.dropout->next_mask(in[1].toDouble(), frame.device));
}

std::optional<Instruction> rewrite_dropout(const Instruction& last, Match& /*match*/) {
  if (last.name != "aten::dropout" || last.operands[2].number() != 1) return std::nullopt;
  const double rate = last.operands[1].number().value_or(0);
  if (rate <= 0 || rate >= 1) return std::nullopt;
  return like(last, kDropout, {last.operands[0], last.operands[1], Operand::of({})}, keyed_dropout);
}

template <size_t kSide>
std::optional<Instruction> fuse_residual(const Instruction& last, Match& match) {
  if (last.name != kAdd || last.operands[2].number() != 1 || last.operands[1 - kSide].slot() == kNoSlot) {
    return std::nullopt;
  }
  const std::span<const Operand> dropout = match.take(last.operands[kSide], kDropout);
  match.require(dropout[2].slot() == kNoSlot);
  return like(last, kDropout, {dropout[0], dropout[1], last.operands[1 - kSide]}, keyed_dropout);
}

}  // namespace

Instruction like(const Instruction& model, std::string name, std::vector<Operand> operands,
                 std::function<at::Tensor(Frame&, const Values&)> compute) {
  return {.name = std::move(name),
          .operands = std::move(operands),
          .outputs = model.outputs,
          .kernel = [compute = std::move(compute)](Frame& frame,
                                                   Values& stack) { stack = {compute(frame, stack)}; },
          .mode = model.mode,
          .line = model.line,
          .modules = model.modules};
}

void use_own_operations(Program& program) {
  constexpr std::array<Rewrite, 13> kRewrites = {
      rewrite_linear,  rewrite_embedding, rewrite_layer_norm, rewrite_rms_norm, rewrite_gelu,
      rewrite_dropout, fuse_rms_norm<0>,  fuse_rms_norm<1>,   fuse_gelu,        fuse_swiglu<0>,
      fuse_swiglu<1>,  fuse_residual<0>,  fuse_residual<1>};
  drop_identities(program);
  const Uses uses(program);
  std::vector<Instruction>& instructions = program.instructions;
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (const Rewrite rewrite : kRewrites) {
      Match match(program, uses, i);
      std::optional<Instruction> replacement = rewrite(instructions[i], match);
      if (!replacement || !match.fits()) continue;
      instructions[i] = *std::move(replacement);
      for (const size_t taken : match.taken()) instructions[taken].kernel = nullptr;
      break;
    }
  }
  std::erase_if(instructions, [](const Instruction& instruction) { return !instruction.kernel; });
}

}  // namespace dtrain::models::exported
