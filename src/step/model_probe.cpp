#include "step/model_probe.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

namespace dtrain::step {
namespace {

using Values = std::vector<at::Tensor>;

/// Copies on the host, in a type in which differences are exact: int64 for a counter, and otherwise double.
Values exact_copies(const NamedTensors& buffers) {
  return c10::fmap(buffers, [](const auto& named) {
    const at::Tensor& buffer = named.second;
    return buffer.detach().cpu().to(buffer.is_floating_point() ? at::kDouble : at::kLong,
                                    /*non_blocking=*/false, /*copy=*/true);
  });
}

bool is_same_change(const at::Tensor& change, const at::Tensor& other) {
  if (!change.is_floating_point()) return change.equal(other);
  return (change - other).abs().max().item<double>() <= 0.01 * change.abs().max().item<double>();
}

/// A buffer is moved by this many times its change. A moving average with a decay of 0.99999 then changes by
/// a tenth less, while float32 still rounds a sum's change by under a hundredth.
constexpr int64_t kShift = 10'007;

class Probe {
 public:
  Probe(ModelState& model, const std::function<void()>& forward) : model_(model), forward_(forward) {
    const auto versions = c10::fmap(buffers_, [](const auto& named) { return named.second._version(); });
    forward_();
    const Values after = exact_copies(buffers_);
    for (size_t i = 0; i < buffers_.size(); ++i) {
      changes_.push_back(after[i] - before_[i]);
      const bool is_written = buffers_[i].second._version() != versions[i] || !after[i].equal(before_[i]);
      if (is_written && after[i].numel() > 0) written_.push_back(i);
    }
  }

  BufferUse classify(int64_t samples) {
    BufferUse use;
    // For each sum, the other buffers whose change depends on it.
    std::map<size_t, std::set<size_t>> sums;
    for (const size_t i : written_) {
      const bool changed = changes_[i].any().item<bool>();
      const at::Tensor direction = at::where(changes_[i] != 0, changes_[i], before_[i].abs() + 1);
      const std::optional<Values> ahead = changes_after_shift(i, direction * kShift);
      if (!ahead) continue;
      const bool stays = !(*ahead)[i].any().item<bool>();
      // A sum changes as before. An extreme stays, and so does any value that the batch did not touch.
      bool is_sum = is_same_change(changes_[i], (*ahead)[i]);
      bool is_extreme = changed && stays && settles(i);
      if (!changed) {
        const std::optional<Values> behind = changes_after_shift(i, direction * -kShift);
        const bool stays_behind = behind && !(*behind)[i].any().item<bool>();
        is_sum = stays && stays_behind;
        is_extreme = behind && stays != stays_behind;
      }
      if (is_extreme) use.extremes.push_back(buffers_[i].first);
      if (!is_sum) continue;
      std::set<size_t>& dependants = sums[i];
      std::ranges::copy_if(written_, std::inserter(dependants, dependants.end()), [&](size_t other) {
        return other != i && !is_same_change(changes_[other], (*ahead)[other]);
      });
    }
    // The count of a running mean must move in step with that mean, which is averaged.
    const auto is_sum = [&](size_t i) { return sums.contains(i); };
    const auto is_float_sum = [&](const auto& sum) { return before_[sum.first].is_floating_point(); };
    for (const auto& [i, dependants] : sums) {
      const bool counts_steps = !before_[i].is_floating_point() && changes_[i].item<int64_t>() > 0 &&
                                changes_[i].item<int64_t>() < samples &&
                                std::ranges::none_of(sums, is_float_sum);
      if (!counts_steps && std::ranges::all_of(dependants, is_sum)) use.summed.insert(buffers_[i].first);
    }
    model_.restore_buffers();
    return use;
  }

 private:
  /// Returns the changes of all buffers once one has been shifted. The model may fail on such a value, as on
  /// an index, and then there are none.
  std::optional<Values> changes_after_shift(size_t index, const at::Tensor& shift) {
    model_.restore_buffers();
    const at::Tensor& buffer = buffers_[index].second;
    buffer.detach().copy_((before_[index] + shift).to(buffer.scalar_type()));
    const Values shifted = exact_copies(buffers_);
    if (catch_exception(forward_)) return std::nullopt;
    Values changes = exact_copies(buffers_);
    for (size_t i = 0; i < changes.size(); ++i) changes[i] -= shifted[i];
    return changes;
  }

  /// Whether a second call leaves the buffer as it is. A flag that has become 1 is the same in every lane.
  bool settles(size_t index) {
    const std::optional<Values> again = changes_after_shift(index, changes_[index]);
    const bool is_flag = ((before_[index] + changes_[index]) == 1).all().item<bool>();
    return again && !(*again)[index].any().item<bool>() && !is_flag;
  }

  ModelState& model_;
  const std::function<void()>& forward_;
  NamedTensors buffers_ = model_.own_buffers();
  Values before_ = exact_copies(buffers_);
  Values changes_;
  std::vector<size_t> written_;
};

}  // namespace

BufferUse probe_buffers(ModelState& model, int64_t samples, const std::function<void()>& forward) {
  return Probe(model, forward).classify(samples);
}

void mark_used_parameters(const at::Tensor& loss, const NamedTensors& parameters, std::span<int64_t> used) {
  std::unordered_set<const void*> reached = {nullptr};
  for (std::vector<const torch::autograd::Node*> open = {loss.grad_fn().get()}; !open.empty();) {
    const torch::autograd::Node* node = open.back();
    open.pop_back();
    if (!reached.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      reached.insert(leaf->variable.unsafeGetTensorImpl());
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (reached.contains(parameters[i].second.unsafeGetTensorImpl())) used[i] = 1;
  }
}

}  // namespace dtrain::step
