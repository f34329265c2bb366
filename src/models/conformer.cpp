#include "dtrain/models/conformer.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/core/error.hpp"
#include "models/attention.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

using layers::add;
using layers::LayerNorm;
using layers::Linear;

at::Tensor halved(const at::Tensor& lengths) { return at::div(lengths + 1, 2, "floor"); }

/// Returns a mask, [batch, frames, 1], that is true for the frames that are not padding.
at::Tensor non_padding_mask(const at::Tensor& lengths, int64_t frames) {
  return (at::arange(frames, lengths.options()) < lengths.unsqueeze(1)).unsqueeze(2);
}

/// The angles of rotary position embeddings (Su et al. 2021). Each head's query and key are rotated by angles
/// that grow with the frame's index, so an attention score depends only on the distance between frames.
ops::RotaryAngles rotary_angles(int64_t frames, int64_t head_size, c10::Device device) {
  const at::TensorOptions floats = at::device(device).dtype(at::kFloat);
  const at::Tensor frequencies =
      (at::arange(head_size / 2, floats) * (-2 * std::log(1e4) / static_cast<double>(head_size))).exp();
  const at::Tensor angles = at::arange(frames, floats).unsqueeze(1) * frequencies;
  return {.cosines = angles.cos(), .sines = angles.sin()};
}

/// The padding masks and rotary angles that all blocks of one forward pass share.
struct BlockInputs {
  at::Tensor real;
  ops::AttentionMask key_mask;
  ops::RotaryAngles angles;
};

struct ConvParameters : torch::nn::Module {
  ConvParameters(at::IntArrayRef shape, at::Generator& random) {
    const int64_t fan_in = c10::multiply_integers(shape.slice(1));
    weight = register_parameter("weight", layers::initial_weights(shape, fan_in, random));
    bias = register_parameter("bias", layers::initial_weights({shape[0]}, fan_in, random));
  }

  at::Tensor weight;
  at::Tensor bias;
};

struct FeedForward : torch::nn::Module {
  FeedForward(const ModelSizes& sizes, at::Generator& random)
      : norm(add<LayerNorm>(*this, "norm", sizes.width)),
        widen(add<Linear>(*this, "linear1", sizes.width, sizes.ffn, random)),
        narrow(add<Linear>(*this, "linear2", sizes.ffn, sizes.width, random)) {}

  /// Adds half of this module's output to `x`, since a Conformer block has two feed-forward modules.
  at::Tensor forward(const at::Tensor& x, Dropout& dropout) const {
    const at::Tensor wide =
        dropout(widen->forward(norm->forward(x)), {}, {.activation = ops::Activation::silu});
    return dropout(narrow->forward(wide), x, {.factor = 0.5});
  }

  std::shared_ptr<LayerNorm> norm;
  std::shared_ptr<Linear> widen, narrow;
};

struct ConvolutionModule : torch::nn::Module {
  ConvolutionModule(const ModelSizes& sizes, at::Generator& random)
      : norm(add<LayerNorm>(*this, "norm", sizes.width)),
        gates(add<Linear>(*this, "pointwise1", sizes.width, 2 * sizes.width, random)),
        depthwise(add<ConvParameters>(*this, "depthwise", std::vector<int64_t>{sizes.width, 1, sizes.kernel},
                                      random)),
        inner_norm(add<LayerNorm>(*this, "inner_norm", sizes.width)),
        mix(add<Linear>(*this, "pointwise2", sizes.width, sizes.width, random)) {}

  at::Tensor forward(const at::Tensor& x, const at::Tensor& real, Dropout& dropout) const {
    const at::Tensor gated = ops::masked_glu(gates->forward(norm->forward(x)), real);
    const at::Tensor filtered =
        ops::depthwise_conv1d(gated, depthwise->weight, depthwise->bias).to(at::kFloat);
    return dropout(mix->forward(ops::activate(inner_norm->forward(filtered), ops::Activation::silu)), x);
  }

  std::shared_ptr<LayerNorm> norm;
  std::shared_ptr<Linear> gates;
  std::shared_ptr<ConvParameters> depthwise;
  std::shared_ptr<LayerNorm> inner_norm;
  std::shared_ptr<Linear> mix;
};

void resolve_conformer(ModelConfig& model) {
  const ModelSizes sizes = model.sizes();
  model.channels = model.channels.value_or(sizes.width);
  if (sizes.kernel % 2 == 0) {
    throw InputError("model.kernel {} has no middle frame. Give {} or {}.", sizes.kernel, sizes.kernel - 1,
                     sizes.kernel + 1);
  }
  if (sizes.width / sizes.heads % 2 != 0) {
    throw InputError(
        "model.width {} over model.heads {} is odd, but a conformer's positions need pairs. Change one of "
        "them.",
        sizes.width, sizes.heads);
  }
}

}  // namespace

struct Conformer::Subsampling : torch::nn::Module {
  Subsampling(const ModelSizes& sizes, int64_t bins, at::Generator& random)
      : first(add<ConvParameters>(*this, "conv1", std::vector<int64_t>{sizes.channels, 1, 3, 3}, random)),
        second(add<ConvParameters>(*this, "conv2", std::vector<int64_t>{sizes.channels, sizes.channels, 3, 3},
                                   random)),
        out(add<Linear>(*this, "out", output_frames(bins) * sizes.channels, sizes.width, random)) {}

  /// Applies two 3×3 convolutions of stride 2, with channels last in memory, and then a linear layer.
  [[nodiscard]] at::Tensor forward(const at::Tensor& features, const at::Tensor& lengths) const {
    const at::Tensor half = first_convolution(features, lengths).permute({0, 3, 1, 2});
    const at::Tensor quarter = ops::convolution(half, second->weight, 2).permute({0, 2, 3, 1});
    return out->forward((quarter + second->bias.to(quarter.scalar_type())).relu_().flatten(2));
  }

  /// With one input channel, the convolution is fastest as a linear layer over 3×3 patches. The bias is the
  /// weight of a tenth input that is 1, so zeroing a padding frame's patches also zeroes its outputs.
  [[nodiscard]] at::Tensor first_convolution(const at::Tensor& features, const at::Tensor& lengths) const {
    constexpr int64_t kRow = ops::kFusedWidth;
    const at::Tensor real =
        non_padding_mask(halved(lengths), (features.size(1) + 1) / 2).to(features.scalar_type());
    const at::Tensor windows = at::constant_pad_nd(features, {1, 1, 1, 1}).unfold(1, 3, 2).unfold(2, 3, 2);
    const at::Tensor patches =
        at::zeros({windows.size(0), windows.size(1), windows.size(2), kRow}, features.options());
    for (int64_t tap = 0; tap < 9; ++tap) {
      at::Tensor column = patches.select(3, tap);
      at::mul_out(column, windows.select(4, tap % 3).select(3, tap / 3), real);
    }
    patches.select(3, 9).copy_(real);
    const at::Tensor weight = at::cat({first->weight.flatten(1), first->bias.unsqueeze(1)}, 1);
    return ops::linear(patches, at::constant_pad_nd(weight, {0, kRow - 10}), at::zeros_like(first->bias),
                       ops::Activation::relu);
  }

  std::shared_ptr<ConvParameters> first, second;
  std::shared_ptr<Linear> out;
};

struct Conformer::Block : torch::nn::Module {
  Block(const ModelSizes& sizes, at::Generator& random)
      : ffn1(add<FeedForward>(*this, "ffn1", sizes, random)),
        attention_norm(add<LayerNorm>(*this, "self_attn_norm", sizes.width)),
        attention(add<layers::Attention>(*this, "self_attn", sizes, random)),
        convolution(add<ConvolutionModule>(*this, "conv", sizes, random)),
        ffn2(add<FeedForward>(*this, "ffn2", sizes, random)),
        norm(add<LayerNorm>(*this, "norm", sizes.width)) {}

  at::Tensor forward(const at::Tensor& input, const BlockInputs& frames, Dropout& dropout) const {
    at::Tensor x = ffn1->forward(input, dropout);
    x = dropout(attention->attend_to_self(
                    ops::apply_rotary(attention->project(attention_norm->forward(x)), frames.angles),
                    frames.key_mask),
                x);
    x = convolution->forward(x, frames.real, dropout);
    return norm->forward(ffn2->forward(x, dropout));
  }

  std::shared_ptr<FeedForward> ffn1;
  std::shared_ptr<LayerNorm> attention_norm;
  std::shared_ptr<layers::Attention> attention;
  std::shared_ptr<ConvolutionModule> convolution;
  std::shared_ptr<FeedForward> ffn2;
  std::shared_ptr<LayerNorm> norm;
};

Conformer::Conformer(const ModelSizes& sizes, int64_t bins, int64_t outputs, at::Generator& random)
    : head_size_(sizes.width / sizes.heads),
      subsampling_(add<Subsampling>(*this, "subsampling", sizes, bins, random)),
      blocks_(add<layers::List<Block>>(*this, "layers")),
      output_(outputs > 0 ? add<Linear>(*this, "output", sizes.width, outputs, random) : nullptr) {
  for (int64_t i = 0; i < sizes.layers; ++i) blocks_->append(sizes, random);
}

at::Tensor Conformer::forward(const at::Tensor& features, const at::Tensor& lengths, Dropout& dropout) {
  const at::Tensor subsampled = subsampling_->forward(features, lengths);
  const at::Tensor output_lengths = halved(halved(lengths));
  const int64_t count = subsampled.size(1);
  const BlockInputs frames{.real = non_padding_mask(output_lengths, count).to(subsampled.scalar_type()),
                           .key_mask = ops::key_padding_mask(output_lengths, count),
                           .angles = rotary_angles(count, head_size_, subsampled.device())};
  // The residual stream stays in fp32, even under mixed precision.
  at::Tensor x = dropout(subsampled.to(at::kFloat));
  for (const auto& block : blocks_->items) x = block->forward(x, frames, dropout);
  return (output_ ? output_->forward(x) : x).to(at::kFloat);
}

ModelKind conformer_model() {
  return {.name = "conformer",
          .defaults = {.width = 144, .layers = 16, .heads = 4, .dropout = 0.1, .kernel = 31},
          .resolve = resolve_conformer,
          .input_layers = {"subsampling"},
          .target_layers = {"output", "transducer.embedding", "transducer.output"}};
}

}  // namespace dtrain::models
