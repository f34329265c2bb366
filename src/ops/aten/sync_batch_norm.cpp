#include <torch/csrc/autograd/custom_function.h>

#include "ops/aten.hpp"

namespace dtrain::ops::aten {
namespace {

using Context = torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;

at::Tensor by_channel(const at::Tensor& values) { return values.view({1, -1, 1, 1}); }
at::Tensor channel_sums(const at::Tensor& x) { return x.sum({0, 2, 3}); }

/// BatchNorm over the batches of all ranks, with one all-reduce in forward and one in backward.
struct SyncBatchNorm : torch::autograd::Function<SyncBatchNorm> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const BatchNormState& state) {
    const int64_t channels = x.size(1);
    const int64_t own_count = x.numel() / channels;
    // Centring on the running mean, which is equal on all ranks, keeps the squares' rounding error small.
    const at::Tensor centred = x.to(at::kFloat) - by_channel(state.running_mean);
    const at::Tensor sums = at::cat(
        {channel_sums(centred), channel_sums(centred.square()), at::full({1}, own_count, centred.options())});
    state.reducer->all_reduce_statistics(sums);
    const at::Tensor count = sums[2 * channels];
    // A single value has no variance, so it uses the running statistics. An `if` would wait for the GPU.
    const at::Tensor varies = count > 1;
    const at::Tensor offset = sums.narrow(0, 0, channels) / count * varies;
    const at::Tensor variance =
        at::where(varies, ((sums.narrow(0, channels, channels) / count) - offset.square()).clamp_min_(0),
                  state.running_var);
    const at::Tensor inverse = (variance + state.epsilon).rsqrt_();
    const at::Tensor normal = centred.sub_(by_channel(offset)).mul_(by_channel(inverse));

    state.running_mean.data().add_(offset, state.momentum);
    state.running_var.data().lerp_(variance * count / (count - 1).clamp_min(1), state.momentum);
    context->save_for_backward({normal, inverse * weight, count});
    context->saved_data["reducer"] = reinterpret_cast<int64_t>(state.reducer);
    return at::addcmul(by_channel(bias), normal, by_channel(weight)).to(x.scalar_type());
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& normal = saved[0];
    const at::Tensor grad = grad_outputs[0].to(at::kFloat);
    // The weight's and bias's gradients stay local: they are all-reduced later with all other parameters'.
    const at::Tensor dbias = channel_sums(grad);
    const at::Tensor dweight = channel_sums(grad * normal);
    const at::Tensor sums = at::stack({dbias, dweight});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an autograd context cannot store a pointer.
    reinterpret_cast<StatisticsReducer*>(context->saved_data["reducer"].toInt())->all_reduce_statistics(sums);
    const at::Tensor means = sums / saved[2] * (saved[2] > 1);
    const at::Tensor dx =
        (grad - by_channel(means[0])).addcmul_(normal, by_channel(means[1]), -1).mul_(by_channel(saved[1]));
    return {dx, dweight, dbias, {}};
  }
};

}  // namespace

at::Tensor sync_batch_norm(const at::Tensor& x, const BatchNormState& state) {
  if (x.dim() == 4) return SyncBatchNorm::apply(x, state.weight, state.bias, state);
  const at::Tensor as_image = x.contiguous().unsqueeze(2).flatten(2).unsqueeze(3);
  return SyncBatchNorm::apply(as_image, state.weight, state.bias, state).reshape_as(x);
}

}  // namespace dtrain::ops::aten
