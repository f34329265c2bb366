#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/models/layers.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain {
namespace {

constexpr int64_t kMostChannels = 512;

/// 3×3, padded, and with no bias, which BatchNorm would cancel.
struct Convolution : torch::nn::Module {
  Convolution(int64_t inputs, int64_t outputs, at::Generator& random)
      : weight(
            register_parameter("weight", layers::initial_weights({outputs, inputs, 3, 3}, inputs * 9, random)
                                             .clone(at::MemoryFormat::ChannelsLast))) {}

  at::Tensor weight;
};

struct BatchNorm : torch::nn::Module {
  explicit BatchNorm(int64_t channels)
      : state{.weight = register_parameter("weight", at::ones({channels})),
              .bias = register_parameter("bias", at::zeros({channels})),
              .running_mean = register_buffer("running_mean", at::zeros({channels})),
              .running_var = register_buffer("running_var", at::ones({channels}))} {
    // The step advances this, once for all its lanes.
    register_buffer("num_batches_tracked", at::zeros({}, at::kLong));
  }

  ops::BatchNormState state;
};

struct Block : torch::nn::Module {
  Block(int64_t inputs, int64_t outputs, at::Generator& random)
      : conv(layers::add<Convolution>(*this, "conv", inputs, outputs, random)),
        norm(layers::add<BatchNorm>(*this, "norm", outputs)) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    return ops::batch_norm_relu_pool(at::conv2d(x, conv->weight, {}, 1, 1), norm->state, is_training());
  }

  std::shared_ptr<Convolution> conv;
  std::shared_ptr<BatchNorm> norm;
};

/// Blocks that each halve the image and double the channels, then one hidden layer with dropout.
class Cnn final : public ArrayModel {
 public:
  Cnn(const ModelSizes& sizes, const Ends& ends, at::Generator& random)
      : blocks_(layers::add<layers::List<Block>>(*this, "blocks")) {
    const std::vector<int64_t>& shape = ends.input_shape;
    if (shape.size() != 2 && shape.size() != 3) {
      throw InputError(
          "cnn takes images of [height, width] or [height, width, channels], but a sample has the shape {}. "
          "Give --model.name mlp, or store the samples as images.",
          shape_text(shape));
    }
    if (shape.size() == 3 && shape[0] <= 4 && shape[2] > 4) {
      throw InputError(
          "cnn takes images of [height, width, channels], but the shape {} looks like [channels, height, "
          "width]. "
          "Store them with the channels last, as with x.transpose(0, 2, 3, 1).",
          shape_text(shape));
    }
    int64_t height = shape[0];
    int64_t width = shape[1];
    int64_t channels = shape.size() == 3 ? shape[2] : 1;
    for (int64_t i = 0; i < sizes.layers; ++i) {
      const int64_t outputs =
          i == 0 ? sizes.width : std::max(channels, std::min(2 * channels, kMostChannels));
      blocks_->append(std::exchange(channels, outputs), outputs, random);
      if (height < 2 || width < 2) continue;
      height /= 2;
      width /= 2;
    }
    hidden_ = layers::add<layers::Linear>(*this, "hidden", height * width * channels, sizes.ffn, random);
    output_ = layers::add<layers::Linear>(*this, "output", sizes.ffn, ends.outputs, random);
  }

  at::Tensor forward(const at::Tensor& input, Dropout& dropout) override {
    // Only the axes are renamed: in memory the channels stay last throughout.
    at::Tensor x = input.reshape({input.size(0), input.size(1), input.size(2), -1}).permute({0, 3, 1, 2});
    for (const auto& block : blocks_->items) x = block->forward(x);
    x = x.permute({0, 2, 3, 1}).flatten(1);
    return output_->forward(dropout(hidden_->forward(x, ops::Activation::relu)));
  }

 private:
  std::shared_ptr<layers::List<Block>> blocks_;
  std::shared_ptr<layers::Linear> hidden_;
  std::shared_ptr<layers::Linear> output_;
};

}  // namespace

std::shared_ptr<ArrayModel> make_cnn(const ModelSizes& sizes, const ArrayModel::Ends& ends,
                                     at::Generator& random) {
  return std::make_shared<Cnn>(sizes, ends, random);
}

}  // namespace dtrain
