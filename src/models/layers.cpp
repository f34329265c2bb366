#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/models/image_layers.hpp"

namespace dtrain::layers {

at::Tensor initial_weights(at::IntArrayRef shape, int64_t fan_in, at::Generator& random) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return at::empty(shape).uniform_(-bound, bound, random);
}

Linear::Linear(int64_t inputs, int64_t outputs, at::Generator& random)
    : weight(register_parameter("weight", initial_weights({outputs, inputs}, inputs, random))),
      bias(register_parameter("bias", initial_weights({outputs}, inputs, random))) {}

LayerNorm::LayerNorm(int64_t width)
    : weight(register_parameter("weight", at::ones({width}))),
      bias(register_parameter("bias", at::zeros({width}))) {}

int64_t image_channels(std::string_view model, std::span<const int64_t> shape) {
  if (shape.size() != 2 && shape.size() != 3) {
    throw InputError(
        "{} takes images of [height, width] or [height, width, channels], but a sample has the shape {}. "
        "Give --model.name mlp, or store the samples as images.",
        model, shape_text(shape));
  }
  if (shape.size() == 3 && shape[0] <= 4 && shape[2] > 4) {
    throw InputError(
        "{} takes images of [height, width, channels], but the shape {} looks like [channels, height, "
        "width]. Store them with the channels last, as with x.transpose(0, 2, 3, 1).",
        model, shape_text(shape));
  }
  return shape.size() == 3 ? shape[2] : 1;
}

at::Tensor channels_second(const at::Tensor& images) {
  return images.reshape({images.size(0), images.size(1), images.size(2), -1}).permute({0, 3, 1, 2});
}

Convolution::Convolution(const Shape& shape, at::Generator& random)
    : Convolution(shape, initial_weights({shape.outputs, shape.inputs, shape.kernel, shape.kernel},
                                         shape.inputs * shape.kernel * shape.kernel, random)) {}

Convolution::Convolution(const Shape& shape, const at::Tensor& initial)
    : weight(register_parameter("weight", initial.clone(at::MemoryFormat::ChannelsLast))),
      stride(shape.stride) {}

BatchNorm::BatchNorm(int64_t channels)
    : state{.weight = register_parameter("weight", at::ones({channels})),
            .bias = register_parameter("bias", at::zeros({channels})),
            .running_mean = register_buffer("running_mean", at::zeros({channels})),
            .running_var = register_buffer("running_var", at::ones({channels}))} {
  // The training step increments this counter, once for all its lanes.
  register_buffer("num_batches_tracked", at::zeros({}, at::kLong));
}

}  // namespace dtrain::layers
