// Hugging Face's graphs always build a dense attention mask, which rules out the flash kernels and dtrain's
// own. Where a mask says no more than "causal" and the sequences' lengths, those take its place.
#include "passes.hpp"
#include "pattern.hpp"

namespace dtrain::models::exported {
namespace {

using Visibility = std::optional<ops::AttentionMask>;

/// The operands of scaled_dot_product_attention, and after them those that its mask is computed from.
enum AttentionOperand : uint8_t {
  kQuery,
  kKey,
  kValue,
  kMask,
  kRate,
  kCausal,
  kScale,
  kGrouped,
  kMaskSources
};

/// Returns what a mask on the host amounts to, if it is exactly a causal one, one of lengths, or both.
Visibility visibility_in(const at::Tensor& mask, const at::Tensor& q, int64_t keys) {
  constexpr double kHidden = -1e9;
  if (mask.requires_grad() || mask.dim() > 4 || mask.numel() == 0) return std::nullopt;
  at::Tensor seen = mask.is_floating_point() ? mask == 0 : mask;
  if (mask.is_floating_point() && !(seen | (mask <= kHidden)).all().item<bool>()) return std::nullopt;
  while (seen.dim() < 4) seen = seen.unsqueeze(0);
  if (seen.size(3) != keys || (seen.size(0) != 1 && seen.size(0) != q.size(0))) return std::nullopt;
  const at::Tensor lengths = seen.select(2, -1).select(1, 0).sum(1);
  const auto shortest = lengths.min().item<int64_t>();
  const at::Tensor places = at::arange(keys);
  const at::Tensor real = places < lengths.view({-1, 1, 1, 1});
  const auto equals = [&](const at::Tensor& expected) { return (seen == expected).all().item<bool>(); };
  const bool causal = !equals(real);
  if (shortest == 0 || (causal && (q.size(2) != keys || !equals(real & (places <= places.unsqueeze(1)))))) {
    return std::nullopt;
  }
  return ops::AttentionMask{
      .lengths = shortest == keys ? at::Tensor() : lengths.expand({q.size(0)}).contiguous(),
      .causal = causal};
}

/// A GPU's mask cannot be read, and a CPU's takes time to. But if a mask follows from sizes alone, the host
/// examines it once for each shape.
class MaskOnHost {
 public:
  /// Returns null if the mask depends on any tensor other than the `masks` that dtrain makes.
  static std::shared_ptr<MaskOnHost> of(Slot mask, const Program& program, const Uses& uses,
                                        const std::set<Slot>& masks) {
    auto found = std::make_shared<MaskOnHost>();
    std::set<size_t> needed;
    std::set<Slot> reached = {mask};
    for (std::vector<Slot> open = {mask}; !open.empty();) {
      const Slot slot = open.back();
      open.pop_back();
      const size_t index = uses.producers[slot];
      if (masks.contains(slot) || (index != Uses::kNone && program.instructions[index].gives_number)) {
        found->sources_.push_back(slot);
        continue;
      }
      if (index == Uses::kNone || program.instructions[index].draws ||
          program.instructions[index].name == kDropout) {
        return nullptr;
      }
      needed.insert(index);
      std::ranges::copy_if(program.instructions[index].inputs(), std::back_inserter(open),
                           [&](Slot input) { return reached.insert(input).second; });
    }
    if (is_written_elsewhere(program, reached, needed)) return nullptr;
    found->program_ = {.slots = program.slots, .outputs = {mask}};
    for (const size_t index : needed) found->program_.instructions.push_back(program.instructions[index]);
    found->program_.plan_memory();
    return found;
  }

  [[nodiscard]] const std::vector<Slot>& sources() const { return sources_; }

  Visibility visibility(const Values& in) {
    Frame host{.values = Values(program_.slots)};
    std::vector<double> sizes = {static_cast<double>(in[kQuery].toTensor().size(2))};
    for (size_t i = 0; i < sources_.size(); ++i) {
      const c10::IValue& source = host.values[sources_[i]] = in[kMaskSources + i];
      if (!source.isTensor()) {
        sizes.push_back(source.toScalar().toDouble());
        continue;
      }
      // The mask of an input that has no padding is one number, repeated.
      const at::Tensor mask = source.toTensor();
      if (mask.stride(-1) != 0) return std::nullopt;
      sizes.insert(sizes.end(), mask.sizes().begin(), mask.sizes().end());
      host.values[sources_[i]] = at::ones({}, mask.scalar_type()).expand(mask.sizes());
    }
    if (const auto known = by_sizes_.find(sizes); known != by_sizes_.end()) return known->second;
    program_.run(host);
    Visibility found = visibility_in(host.values[program_.outputs.front()].toTensor(), in[kQuery].toTensor(),
                                     in[kKey].toTensor().size(2));
    if (found && found->lengths.defined()) found.reset();
    return by_sizes_[sizes] = found;
  }

 private:
  static bool is_written_elsewhere(const Program& program, const std::set<Slot>& slots,
                                   const std::set<size_t>& own) {
    const std::vector<Slot> owners = program.memory_owners();
    for (size_t i = 0; i < program.instructions.size(); ++i) {
      const Instruction& other = program.instructions[i];
      const auto is_reached = [&](Slot slot) { return slot != kNoSlot && slots.contains(owners[slot]); };
      if (other.writes && !own.contains(i) && std::ranges::any_of(other.outputs, is_reached)) return true;
    }
    return false;
  }

  Program program_;
  std::vector<Slot> sources_;
  std::map<std::vector<double>, Visibility> by_sizes_;
};

/// All the layers of a model usually share one mask, which is examined once.
Visibility recover_mask(Frame& frame, const Values& in, MaskOnHost* on_host) {
  const at::Tensor& mask = in[kMask].toTensor();
  if (!mask.is_same(frame.last_mask) || mask._version() != frame.last_mask_version) {
    frame.last_mask = mask;
    frame.last_mask_version = mask._version();
    frame.last_visibility = on_host == nullptr ? std::nullopt : on_host->visibility(in);
    if (!frame.last_visibility && mask.is_cpu()) {
      frame.last_visibility = visibility_in(mask, in[kQuery].toTensor(), in[kKey].toTensor().size(2));
    }
  }
  return frame.last_visibility;
}

at::Tensor own_attention(Frame& frame, const Values& in, MaskOnHost* on_host) {
  const at::Tensor& q = in[kQuery].toTensor();
  at::Tensor k = in[kKey].toTensor();
  at::Tensor v = in[kValue].toTensor();
  const double rate = in[kRate].toDouble();
  if (q.dim() != 4 || k.dim() != 4 || v.dim() != 4 || rate >= 1) {
    return at::scaled_dot_product_attention(q, k, v, in[kMask].toOptional<at::Tensor>(), rate,
                                            in[kCausal].toBool(), in[kScale].toOptional<double>(),
                                            in[kGrouped].toBool());
  }
  for (at::Tensor* shared : {&k, &v}) {
    if (!in[kGrouped].toBool() || shared->size(1) == q.size(1)) continue;
    *shared = shared->unsqueeze(2).expand({-1, -1, q.size(1) / shared->size(1), -1, -1}).flatten(1, 2);
  }
  ops::AttentionOptions options{
      .scale = in[kScale].isNone() ? 1 / std::sqrt(static_cast<double>(q.size(3))) : in[kScale].toDouble(),
      .dropout = rate > 0 ? frame.dropout->next_mask(rate, frame.device) : ops::DropoutMask()};
  if (const Visibility visibility = in[kMask].isNone() ? std::nullopt : recover_mask(frame, in, on_host)) {
    options.visibility = *visibility;
  } else {
    options.dense_mask = tensor_or_none(in[kMask]);
  }
  options.visibility.causal |= in[kCausal].toBool();
  return ops::scaled_attention(q, k, v, options);
}

}  // namespace

void use_own_attention(Program& program, const std::set<Slot>& masks) {
  const Uses uses(program);
  const std::vector<Slot> owners = program.memory_owners();
  std::set<Slot> written;
  for (const Instruction& instruction : program.instructions) {
    for (const Slot slot : instruction.written()) written.insert(owners[slot]);
  }
  std::map<Slot, std::shared_ptr<MaskOnHost>> by_mask = {{kNoSlot, nullptr}};
  for (Instruction& instruction : program.instructions) {
    if (instruction.name != "aten::scaled_dot_product_attention" ||
        instruction.operands.size() != kMaskSources) {
      continue;
    }
    std::vector<Operand> operands = instruction.operands;
    const Slot mask = operands[kMask].slot();
    if (!by_mask.contains(mask)) by_mask[mask] = MaskOnHost::of(mask, program, uses, masks);
    const std::shared_ptr<MaskOnHost> on_host = by_mask[mask];
    if (on_host) std::ranges::transform(on_host->sources(), std::back_inserter(operands), Operand::in);
    // Backward reads attention's result, so a model that writes to it gets a copy.
    const bool copies = written.contains(instruction.outputs.front());
    instruction = like(instruction, "dtrain::attention", operands, [=](Frame& frame, const Values& in) {
      const at::Tensor y = own_attention(frame, in, on_host.get());
      return copies ? y.clone() : y;
    });
    instruction.draws = operands[kRate].number() != 0;
  }
}

}  // namespace dtrain::models::exported
