#include "step/model_probe.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace dtrain::step {
namespace {

/// Returns the identities of the parameters that a backward pass from `loss` would reach.
std::set<const void*> parameters_behind(const at::Tensor& loss) {
  std::set<const void*> parameters;
  std::set<const torch::autograd::Node*> seen = {nullptr};
  for (std::vector<const torch::autograd::Node*> open = {loss.grad_fn().get()}; !open.empty();) {
    const torch::autograd::Node* node = open.back();
    open.pop_back();
    if (!seen.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      parameters.insert(leaf->variable.unsafeGetTensorImpl());
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  return parameters;
}

/// A copy on the host, in a type in which differences are exact: int64 for a counter, and otherwise double.
at::Tensor exact_copy(const at::Tensor& buffer) {
  return buffer.detach().cpu().to(buffer.is_floating_point() ? at::kDouble : at::kLong,
                                  /*non_blocking=*/false, /*copy=*/true);
}

bool is_same_change(const at::Tensor& change, const at::Tensor& other) {
  if (!change.is_floating_point()) return change.equal(other);
  return (change - other).abs().max().item<double>() <= 0.01 * change.abs().max().item<double>();
}

/// A buffer is moved by this many times its change. A moving average with a decay of 0.99999 then changes by
/// a tenth less, while float32 still rounds a sum's change by under a hundredth.
constexpr int64_t kShift = 10'007;

}  // namespace

ModelUse probe_forward(ModelState& model, const std::function<at::Tensor()>& forward) {
  const NamedTensors buffers = model.own_buffers();
  const auto values = [&] {
    return c10::fmap(buffers, [](const auto& named) { return exact_copy(named.second); });
  };
  ModelUse use;
  const std::vector<at::Tensor> before = values();
  const std::set<const void*> reached = parameters_behind(forward());
  for (const auto& [name, parameter] : model.weights().tensors()) {
    if (!reached.contains(parameter.unsafeGetTensorImpl())) use.unused.insert(name);
  }

  const std::vector<at::Tensor> once = values();
  if (!std::ranges::equal(before, once, [](const at::Tensor& a, const at::Tensor& b) { return a.equal(b); }))
    forward();
  const std::vector<at::Tensor> twice = values();
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto& [name, buffer] = buffers[i];
    const at::Tensor change = once[i] - before[i];
    if (before[i].equal(once[i])) continue;
    const bool may_sum = is_same_change(change, twice[i] - once[i]);
    // A flag that the first call sets to 1 is the same in every lane.
    const bool may_be_extreme =
        buffer.is_floating_point() && once[i].equal(twice[i]) && !(once[i] == 1).all().item<bool>();
    if (!may_sum && !may_be_extreme) continue;

    // Move the buffer far in the direction of its change. A sum then changes as before, and an extreme not at
    // all.
    model.restore_buffers();
    buffer.detach().copy_((before[i] + (change * kShift)).to(buffer.scalar_type()));
    const at::Tensor shifted = exact_copy(buffer);
    // The model may fail on such a value, as on an index, which shows that the buffer is neither.
    if (catch_exception(forward)) continue;
    const at::Tensor after = exact_copy(buffer);
    if (may_sum && is_same_change(change, after - shifted)) use.summed.insert(name);
    if (may_be_extreme && after.equal(shifted)) use.extremes.push_back(name);
  }
  model.restore_buffers();
  return use;
}

}  // namespace dtrain::step
