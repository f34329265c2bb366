#include <ATen/ATen.h>

#include "dtrain/models/image_layers.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

constexpr int64_t kMaxChannels = 512;

struct PoolingBlock : layers::ConvNorm {
  using ConvNorm::ConvNorm;
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    return ops::batch_norm_relu_pool(conv->forward(x), norm->state, norm->is_training());
  }
};

/// A small CNN: blocks that each halve the image and double the channels, then one hidden layer with dropout.
class Cnn final : public ArrayModel {
 public:
  Cnn(const ModelSizes& sizes, const Ends& ends, at::Generator& random)
      : blocks_(layers::add<layers::List<PoolingBlock>>(*this, "blocks")) {
    const std::vector<int64_t>& shape = ends.input_shape;
    int64_t channels = layers::image_channels("cnn", shape);
    int64_t height = shape[0];
    int64_t width = shape[1];
    for (int64_t i = 0; i < sizes.layers; ++i) {
      const int64_t outputs = i == 0 ? sizes.width : std::max(channels, std::min(2 * channels, kMaxChannels));
      blocks_->append(layers::Convolution::Shape{std::exchange(channels, outputs), outputs}, random);
      if (height < 2 || width < 2) continue;
      height /= 2;
      width /= 2;
    }
    hidden_ = layers::add<layers::Linear>(*this, "hidden", height * width * channels, sizes.ffn, random);
    output_ = layers::add<layers::Linear>(*this, "output", sizes.ffn, ends.outputs, random);
  }

  [[nodiscard]] bool can_be_captured() const override { return true; }

  at::Tensor forward(const at::Tensor& input, Dropout& dropout) override {
    at::Tensor x = layers::channels_second(input);
    for (const auto& block : blocks_->items) x = block->forward(x);
    x = x.permute({0, 2, 3, 1}).flatten(1);
    return output_->forward(dropout(hidden_->forward(x, ops::Activation::relu)));
  }

 private:
  std::shared_ptr<layers::List<PoolingBlock>> blocks_;
  std::shared_ptr<layers::Linear> hidden_;
  std::shared_ptr<layers::Linear> output_;
};

}  // namespace

ModelKind cnn_model() {
  return {.name = "cnn",
          .defaults = {.width = 16, .layers = 2, .ffn = 128},
          .make = make_model<Cnn>,
          .is_light = true,
          .has_batch_norm = true,
          .input_layers = {"blocks.0.conv"},
          .target_layers = {"output"}};
}

}  // namespace dtrain::models
