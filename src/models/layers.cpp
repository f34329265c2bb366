#include "dtrain/models/layers.hpp"

#include <ATen/ATen.h>

#include <cmath>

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

}  // namespace dtrain::layers
