#include "dtrain/step/slice_hooks.hpp"

#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "dtrain/core/error.hpp"
#include "dtrain/device/graph.hpp"
#include "dtrain/ops/gradients.hpp"

namespace dtrain::step {

SliceHooks::SliceHooks(const optim::Arena& weights, comm::GradientSlices slices, BackwardListener listener)
    : slices_(std::move(slices)), listener_(std::move(listener)) {
  using torch::autograd::variable_list;
  // A hook on the node runs after the last use of a weight, even if its gradient was written in place.
  for (size_t i = 0; slices_.count() > 1 && i < weights.tensors().size(); ++i) {
    const auto node = torch::autograd::impl::grad_accumulator(weights.tensors()[i].second);
    const auto hook = [this, i](const variable_list& outputs, const variable_list& /*inputs*/) {
      if (in_backward_) accumulated(i);
      return outputs;
    };
    hooks_.emplace_back(node,
                        node->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(hook)));
  }
}

SliceHooks::~SliceHooks() {
  for (const auto& [node, key] : hooks_) node->del_post_hook(key);
}

void SliceHooks::backward(const at::Tensor& loss, const at::Tensor& scale) {
  const ops::InPlaceGradients in_place;
  slices_.begin_step();
  in_backward_ = true;
  const std::exception_ptr failure =
      catch_exception([&] { loss.backward(scale.defined() ? scale.view(loss.sizes()) : scale); });
  in_backward_ = false;
  if (failure) std::rethrow_exception(failure);
}

void SliceHooks::accumulated(size_t tensor) {
  slices_.mark_ready(tensor);
  std::vector<Range> ready;
  while (const auto slice = slices_.next_ready()) ready.push_back(*slice);
  if (!ready.empty()) {
    device::outside_graph([this, ready] { std::ranges::for_each(ready, std::cref(listener_.on_slice)); });
  }
  listener_.on_progress();
}

}  // namespace dtrain::step
