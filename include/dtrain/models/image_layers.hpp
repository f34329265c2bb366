#pragma once

#include <span>

#include "dtrain/models/layers.hpp"

/// Layers for images. Their tensors have PyTorch's axis order and the channels-last memory format.
namespace dtrain::layers {

/// The number of channels of a sample of this shape. Throws InputError that names `model` if it is no image.
int64_t image_channels(std::string_view model, std::span<const int64_t> shape);
/// Views a batch of images, [batch, height, width, channels], as [batch, channels, height, width].
at::Tensor channels_second(const at::Tensor& images);

/// A padded 2D convolution with a square kernel. It has no bias, which a BatchNorm after it would cancel.
struct Convolution : torch::nn::Module {
  struct Shape {
    int64_t inputs = 0;
    int64_t outputs = 0;
    int64_t kernel = 3;
    int64_t stride = 1;
  };

  Convolution(const Shape& shape, at::Generator& random);
  /// `initial` holds the initial weights, [outputs, inputs, kernel, kernel].
  Convolution(const Shape& shape, const at::Tensor& initial);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const { return ops::convolution(x, weight, stride); }

  at::Tensor weight;
  int64_t stride;
};

struct BatchNorm : torch::nn::Module {
  explicit BatchNorm(int64_t channels);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, ops::Activation activation = ops::Activation::none,
                                   const at::Tensor& residual = {}) const {
    return ops::batch_norm(x, state, is_training(), activation, residual);
  }

  ops::BatchNormState state;
};

/// Where a reducer must be set to synchronise all of a model's BatchNorm layers. It is empty if it has none.
std::vector<ops::StatisticsReducer**> statistics_reducers(torch::nn::Module& model);

/// A convolution, and the BatchNorm that follows it. A derived block adds `forward`, with its activation.
struct ConvNorm : torch::nn::Module {
  ConvNorm(const Convolution::Shape& shape, at::Generator& random)
      : conv(add<Convolution>(*this, "conv", shape, random)),
        norm(add<BatchNorm>(*this, "norm", shape.outputs)) {}

  std::shared_ptr<Convolution> conv;
  std::shared_ptr<BatchNorm> norm;
};

}  // namespace dtrain::layers
