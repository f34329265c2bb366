#pragma once

#include <torch/nn/module.h>

#include "dtrain/ops/ops.hpp"

/// Layers with the same parameter names, shapes and initialisation as the PyTorch layers of the same names.
namespace dtrain::layers {

/// Returns random weights that are uniform within ±1/√fan_in, as PyTorch's Linear and Conv2d begin with.
at::Tensor initial_weights(at::IntArrayRef shape, int64_t fan_in, at::Generator& random);

/// Makes a layer, and registers it with its parent.
template <class Layer, class... Args>
std::shared_ptr<Layer> add(torch::nn::Module& parent, const std::string& name, Args&&... args) {
  return parent.register_module(name, std::make_shared<Layer>(std::forward<Args>(args)...));
}

/// A list of layers that are named 0, 1, 2 and so on, as in `nn.ModuleList`.
template <class Layer>
struct List : torch::nn::Module {
  template <class... Args>
  void append(Args&&... args) {
    items.push_back(add<Layer>(*this, std::to_string(items.size()), std::forward<Args>(args)...));
  }

  std::vector<std::shared_ptr<Layer>> items;
};

struct Linear : torch::nn::Module {
  Linear(int64_t inputs, int64_t outputs, at::Generator& random);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x,
                                   ops::Activation activation = ops::Activation::none) const {
    return ops::linear(x, weight, bias, activation);
  }

  at::Tensor weight;
  at::Tensor bias;
};

struct LayerNorm : torch::nn::Module {
  explicit LayerNorm(int64_t width);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const { return ops::layer_norm(x, weight, bias); }

  at::Tensor weight;
  at::Tensor bias;
};

}  // namespace dtrain::layers
