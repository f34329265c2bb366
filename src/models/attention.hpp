#pragma once

#include "dtrain/models/layers.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain::layers {

/// Multi-head attention, with the same parameters as `nn.MultiheadAttention`.
struct Attention : torch::nn::Module {
  /// The input projection split in two: one linear layer for the queries, and one for the keys and values.
  struct Projections {
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> biases;

    [[nodiscard]] at::Tensor queries(const at::Tensor& x) const {
      return ops::linear(x, weights[0], biases[0]);
    }
    [[nodiscard]] at::Tensor keys_and_values(const at::Tensor& x) const {
      return ops::linear(x, weights[1], biases[1]);
    }
  };

  Attention(const ModelSizes& sizes, at::Generator& random)
      : width(sizes.width),
        heads(sizes.heads),
        weight(register_parameter("in_proj_weight", initial_weights({3 * width, width}, width, random))),
        bias(register_parameter("in_proj_bias", at::zeros({3 * width}))),
        out(add<Linear>(*this, "out_proj", width, width, random)) {}

  /// Projects `x` to its queries, keys and values, concatenated on the last axis.
  [[nodiscard]] at::Tensor project(const at::Tensor& x) const { return ops::linear(x, weight, bias); }
  /// Splits the weights rather than slicing them, because the backward pass of each slice would fill a whole
  /// tensor with zeros.
  [[nodiscard]] Projections projections() const {
    return {.weights = weight.split_with_sizes({width, 2 * width}),
            .biases = bias.split_with_sizes({width, 2 * width})};
  }

  [[nodiscard]] at::Tensor attend_to_self(const at::Tensor& qkv, const ops::AttentionMask& visibility,
                                          const ops::DropoutMask& dropout = {}) const {
    return out->forward(ops::self_attention(qkv, heads, visibility, dropout));
  }
  [[nodiscard]] at::Tensor attend(const at::Tensor& q, const at::Tensor& kv,
                                  const ops::AttentionMask& visibility,
                                  const ops::DropoutMask& dropout = {}) const {
    return out->forward(ops::attention(q, kv, heads, visibility, dropout));
  }

  int64_t width;
  int64_t heads;
  at::Tensor weight;
  at::Tensor bias;
  std::shared_ptr<Linear> out;
};

}  // namespace dtrain::layers
