
#include <cmath>

#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// The rows of `terms`, the table of per-channel values that forward saves for backward.
enum Term : uint8_t { kMean, kInverseDeviation, kScale, kShift, kTerms };

float* row(const at::Tensor& rows, int64_t index) { return floats(rows) + (index * rows.stride(0)); }

/// The first of two passes goes from the last image back. It then begins with what the layer before it has
/// left in the cache, and leaves there what the second pass begins with.
enum class Pass : uint8_t { first, second };

void for_images(Pass pass, const at::Tensor& x, const at::Tensor& terms,
                const std::function<void(const kernels::Image&, int64_t)>& action) {
  kernels::Image first{.height = x.size(2),
                       .width = x.size(3),
                       .channels = x.size(1),
                       .x = floats(x),
                       .scale = row(terms, kScale),
                       .shift = row(terms, kShift)};
  in_parallel(x.size(0), threads_for(x.numel()), [&](Range images, int64_t) {
    for (int64_t done = 0; done < images.size(); ++done) {
      const int64_t i = pass == Pass::first ? images.end - 1 - done : images.begin + done;
      kernels::Image image = first;
      image.x += i * image.height * image.width * image.channels;
      action(image, i);
    }
  });
}

/// Returns each channel's mean and biased variance over the batch, merged in double from those of each image.
std::pair<std::vector<double>, std::vector<double>> batch_moments(const at::Tensor& x,
                                                                  const at::Tensor& terms) {
  const int64_t images = x.size(0);
  const int64_t channels = x.size(1);
  const int64_t pixels = x.size(2) * x.size(3);
  std::vector<float> moments(images * 2 * channels);
  for_images(Pass::first, x, terms, [&](const kernels::Image& image, int64_t i) {
    kernel_set().column_moments({.count = pixels, .width = channels}, image.x, &moments[i * 2 * channels]);
  });
  std::vector<double> mean(channels);
  std::vector<double> variance(channels);
  const double share = 1 / static_cast<double>(images);
  const double pixel_share = 1 / static_cast<double>(pixels);
  for (int64_t i = 0; i < images; ++i) {
    for (int64_t c = 0; c < channels; ++c) mean[c] += moments[(i * 2 * channels) + c] * share;
  }
  for (int64_t i = 0; i < images; ++i) {
    const float* own = &moments[i * 2 * channels];
    for (int64_t c = 0; c < channels; ++c) {
      const double difference = own[c] - mean[c];
      variance[c] += ((own[channels + c] * pixel_share) + (difference * difference)) * share;
    }
  }
  return {mean, variance};
}

/// Fills `terms` from the running statistics, or in training from the batch, which then updates them.
void compute_terms(const at::Tensor& x, const BatchNormState& state, bool training, const at::Tensor& terms) {
  const int64_t channels = x.size(1);
  float* running_mean = floats(state.running_mean);
  float* running_var = floats(state.running_var);
  std::vector<double> mean(running_mean, running_mean + channels);
  std::vector<double> variance(running_var, running_var + channels);
  if (training) std::tie(mean, variance) = batch_moments(x, terms);
  const auto values = static_cast<double>(x.size(0) * x.size(2) * x.size(3));
  const float* weight = floats(state.weight);
  const float* bias = floats(state.bias);
  float* kept = floats(terms);
  for (int64_t c = 0; c < channels; ++c) {
    const double inverse = 1 / std::sqrt(variance[c] + state.epsilon);
    const double scale = weight[c] * inverse;
    kept[(kMean * channels) + c] = static_cast<float>(mean[c]);
    kept[(kInverseDeviation * channels) + c] = static_cast<float>(inverse);
    kept[(kScale * channels) + c] = static_cast<float>(scale);
    kept[(kShift * channels) + c] = static_cast<float>(bias[c] - (mean[c] * scale));
    if (!training) continue;
    const double unbiased = variance[c] * values / (values - 1);
    running_mean[c] += static_cast<float>(state.momentum * (mean[c] - running_mean[c]));
    running_var[c] += static_cast<float>(state.momentum * (unbiased - running_var[c]));
  }
}

/// The gradients of BatchNorm's weight and bias, and the part of the input's gradient that comes through the
/// batch's mean and variance, which is x × slope + offset.
struct ChannelGradients {
  ChannelGradients(const at::Tensor& image_sums, const at::Tensor& x, const at::Tensor& terms, bool training)
      : weight(at::empty({x.size(1)}, x.options())),
        bias(at::empty_like(weight)),
        slope(x.size(1)),
        offset(x.size(1)) {
    const at::Tensor both = image_sums.sum(0);
    const float share = training ? 1 / static_cast<float>(x.size(0) * x.size(2) * x.size(3)) : 0;
    const float* sums = row(both, 0);
    const float* moment_sums = row(both, 1);
    const float* mean = row(terms, kMean);
    const float* inverse = row(terms, kInverseDeviation);
    const float* scale = row(terms, kScale);
    float* dweight = floats(weight);
    std::copy_n(sums, slope.size(), floats(bias));
    for (size_t c = 0; c < slope.size(); ++c) {
      dweight[c] = moment_sums[c] * inverse[c];
      slope[c] = -share * scale[c] * inverse[c] * dweight[c];
      offset[c] = (-share * scale[c] * sums[c]) - (slope[c] * mean[c]);
    }
  }

  at::Tensor weight;
  at::Tensor bias;
  std::vector<float> slope;
  std::vector<float> offset;
};

struct NormActivation : torch::autograd::Function<NormActivation> {
  // `state` already holds the weight and the bias, but autograd tracks only tensors that are arguments.
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& /*weight*/,
                            const at::Tensor& /*bias*/, const std::optional<at::Tensor>& residual,
                            const BatchNormState& state, bool training, Activation activation) {
    const at::Tensor terms = at::empty({kTerms, x.size(1)}, x.options());
    compute_terms(x, state, training, terms);
    const at::Tensor y = at::empty(x.sizes(), x.options(), kChannelsLast);
    for_images(Pass::second, x, terms, [&](const kernels::Image& image, int64_t i) {
      kernel_set().normalise(image, activation, residual ? row(*residual, i) : nullptr, row(y, i));
    });
    context->save_for_backward({x, terms, residual ? y : at::Tensor()});
    context->saved_data["training"] = training;
    context->saved_data["activation"] = static_cast<int64_t>(activation);
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& terms = saved[1];
    const at::Tensor& y = saved[2];
    const auto activation = static_cast<Activation>(context->saved_data["activation"].toInt());
    const at::Tensor grad = grad_outputs[0].contiguous(kChannelsLast);
    const at::Tensor g = at::empty(x.sizes(), x.options(), kChannelsLast);
    const at::Tensor image_sums = at::empty({x.size(0), 2, x.size(1)}, x.options());
    for_images(Pass::first, x, terms, [&](const kernels::Image& image, int64_t i) {
      kernel_set().normalise_sums(
          image, {.activation = activation, .grad = row(grad, i), .y = y.defined() ? row(y, i) : nullptr},
          row(terms, kMean), row(g, i), row(image_sums, i));
    });
    const ChannelGradients own(image_sums, x, terms, context->saved_data["training"].toBool());
    const at::Tensor dx = y.defined() ? at::empty_like(g) : g;
    for_images(Pass::second, x, terms, [&](const kernels::Image& image, int64_t i) {
      kernel_set().normalise_backward(image, row(g, i), own.slope.data(), own.offset.data(), row(dx, i));
    });
    return {dx, own.weight, own.bias, y.defined() ? g : at::Tensor(), {}, {}, {}};
  }
};

struct NormReluPool : torch::autograd::Function<NormReluPool> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& /*weight*/,
                            const at::Tensor& /*bias*/, const BatchNormState& state, bool training) {
    const at::Tensor terms = at::empty({kTerms, x.size(1)}, x.options());
    compute_terms(x, state, training, terms);
    const at::Tensor y =
        at::empty({x.size(0), x.size(1), x.size(2) / 2, x.size(3) / 2}, x.options(), kChannelsLast);
    for_images(Pass::second, x, terms,
               [&](const kernels::Image& image, int64_t i) { kernel_set().pool(image, row(y, i)); });
    context->save_for_backward({x, terms});
    context->saved_data["training"] = training;
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& terms = saved[1];
    const at::Tensor grad = grad_outputs[0].contiguous(kChannelsLast);
    const at::Tensor image_sums = at::empty({x.size(0), 2, x.size(1)}, x.options());
    for_images(Pass::first, x, terms, [&](const kernels::Image& image, int64_t i) {
      kernel_set().pool_sums(image, row(grad, i), row(terms, kMean), row(image_sums, i));
    });
    const ChannelGradients own(image_sums, x, terms, context->saved_data["training"].toBool());
    const at::Tensor dx = at::empty(x.sizes(), x.options(), kChannelsLast);
    for_images(Pass::second, x, terms, [&](const kernels::Image& image, int64_t i) {
      kernel_set().pool_backward(image, row(grad, i), own.slope.data(), own.offset.data(), row(dx, i));
    });
    return {dx, own.weight, own.bias, {}, {}};
  }
};

/// Threads take whole images, so a batch with too few is viewed as more images that are each a band of rows.
class Bands {
 public:
  /// The height of a band is a multiple of `rows`.
  Bands(const at::Tensor& x, int64_t rows) : images_(x.size(0)) {
    const int64_t threads = threads_for(x.numel());
    const auto is_even = [&] { return images_ * count_ % threads == 0 || images_ * count_ >= 4 * threads; };
    for (int64_t count = 2; count * rows <= x.size(2) && !is_even(); ++count) {
      if (x.size(2) % (count * rows) == 0) count_ = count;
    }
  }

  [[nodiscard]] at::Tensor cut(const at::Tensor& x) const {
    return as_images(x.contiguous(kChannelsLast), images_ * count_);
  }
  [[nodiscard]] at::Tensor joined(const at::Tensor& y) const { return as_images(y, images_); }

 private:
  [[nodiscard]] at::Tensor as_images(const at::Tensor& x, int64_t images) const {
    if (count_ == 1) return x;
    return x.permute({0, 2, 3, 1}).view({images, -1, x.size(3), x.size(1)}).permute({0, 3, 1, 2});
  }

  int64_t images_;
  int64_t count_ = 1;
};

}  // namespace

std::optional<at::Tensor> batch_norm_relu_pool(const at::Tensor& x, const BatchNormState& state,
                                               bool training) {
  if (!kernels_support(x) || (training && state.reducer != nullptr)) return std::nullopt;
  if (x.size(2) < 2 || x.size(3) < 2) return std::nullopt;
  const Bands bands(x, 2);
  return bands.joined(NormReluPool::apply(bands.cut(x), state.weight, state.bias, state, training));
}

std::optional<at::Tensor> batch_norm(const at::Tensor& x, const BatchNormState& state, bool training,
                                     Activation activation, const at::Tensor& residual) {
  const bool adds = residual.defined();
  if (x.dim() != 4 || x.size(1) == 1 || !kernels_support(x) || (training && state.reducer != nullptr) ||
      (adds &&
       (activation != Activation::relu || !kernels_support(residual) || residual.sizes() != x.sizes()))) {
    return std::nullopt;
  }
  const Bands bands(x, 1);
  return bands.joined(NormActivation::apply(bands.cut(x), state.weight, state.bias,
                                            adds ? std::optional(bands.cut(residual)) : std::nullopt, state,
                                            training && x.numel() > x.size(1), activation));
}

}  // namespace dtrain::ops::cpu
