#include <ATen/ATen.h>

#include <array>

#include "dtrain/core/error.hpp"
#include "dtrain/models/image_layers.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

using layers::BatchNorm;
using layers::Convolution;

struct Design {
  std::array<int64_t, 4> blocks;
  bool bottleneck = false;
};

/// Kaiming initialisation in fan-out mode (He et al. 2015).
at::Tensor kaiming_normal(const Convolution::Shape& shape, at::Generator& random) {
  const auto fan_out = static_cast<double>(shape.outputs * shape.kernel * shape.kernel);
  return at::empty({shape.outputs, shape.inputs, shape.kernel, shape.kernel})
      .normal_(0, std::sqrt(2 / fan_out), random);
}

/// A convolution and the BatchNorm after it, which are registered with `parent` under the two names given.
struct NamedConvNorm {
  NamedConvNorm(torch::nn::Module& parent, const std::array<std::string, 2>& names,
                const Convolution::Shape& shape, at::Generator& random)
      : conv(layers::add<Convolution>(parent, names[0], shape, kaiming_normal(shape, random))),
        norm(layers::add<BatchNorm>(parent, names[1], shape.outputs)) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x, ops::Activation activation = ops::Activation::relu,
                                   const at::Tensor& residual = {}) const {
    return norm->forward(conv->forward(x), activation, residual);
  }

  std::shared_ptr<Convolution> conv;
  std::shared_ptr<BatchNorm> norm;
};

/// A basic or bottleneck block. A bottleneck has its stride in the 3×3 convolution, as in torchvision.
class ResidualBlock final : public torch::nn::Module {
 public:
  ResidualBlock(const std::vector<Convolution::Shape>& shapes, int64_t stride, at::Generator& random) {
    for (const Convolution::Shape& shape : shapes) {
      const std::string number = std::to_string(layers_.size() + 1);
      layers_.emplace_back(*this, std::array{"conv" + number, "bn" + number}, shape, random);
    }
    // A zero scale makes each block begin as the identity, which helps large batches (Goyal et al. 2017).
    layers_.back().norm->state.weight.detach().zero_();
    const Convolution::Shape projection{
        .inputs = shapes.front().inputs, .outputs = shapes.back().outputs, .kernel = 1, .stride = stride};
    if (stride == 1 && projection.inputs == projection.outputs) return;
    shortcut_.emplace(*layers::add<torch::nn::Module>(*this, "downsample"),
                      std::array<std::string, 2>{"0", "1"}, projection, random);
  }

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    at::Tensor y = x;
    for (const NamedConvNorm& layer : std::span(layers_).first(layers_.size() - 1)) y = layer.forward(y);
    return layers_.back().forward(y, ops::Activation::relu,
                                  shortcut_ ? shortcut_->forward(x, ops::Activation::none) : x);
  }

 private:
  std::vector<NamedConvNorm> layers_;
  std::optional<NamedConvNorm> shortcut_;
};

std::vector<Convolution::Shape> block_shapes(bool bottleneck, int64_t inputs, int64_t width, int64_t stride) {
  if (!bottleneck) {
    return {{.inputs = inputs, .outputs = width, .stride = stride}, {.inputs = width, .outputs = width}};
  }
  return {{.inputs = inputs, .outputs = width, .kernel = 1},
          {.inputs = width, .outputs = width, .stride = stride},
          {.inputs = width, .outputs = 4 * width, .kernel = 1}};
}

/// ResNet (He et al. 2016), with torchvision's parameter names.
class ResNet final : public ArrayModel {
 public:
  ResNet(const Design& design, const ModelSizes& sizes, const Ends& ends, at::Generator& random)
      : stem_(*this, {"conv1", "bn1"},
              {.inputs = layers::image_channels("a ResNet", ends.input_shape),
               .outputs = sizes.width,
               .kernel = 7,
               .stride = 2},
              random) {
    int64_t channels = sizes.width;
    for (size_t stage = 0; stage < design.blocks.size(); ++stage) {
      const auto list = layers::add<layers::List<ResidualBlock>>(*this, fmt::format("layer{}", stage + 1));
      for (int64_t i = 0; i < design.blocks.at(stage); ++i) {
        const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
        const auto shapes = block_shapes(design.bottleneck, channels, sizes.width << stage, stride);
        list->append(shapes, stride, random);
        blocks_.push_back(list->items.back());
        channels = shapes.back().outputs;
      }
    }
    fc_ = layers::add<layers::Linear>(*this, "fc", channels, ends.outputs, random);
  }

  [[nodiscard]] bool can_be_captured() const override { return true; }

  at::Tensor forward(const at::Tensor& input, Dropout& dropout) override {
    at::Tensor x = at::max_pool2d(stem_.forward(layers::channels_second(input)), 3, 2, 1);
    for (const auto& block : blocks_) x = block->forward(x);
    return fc_->forward(dropout(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1)));
  }

 private:
  NamedConvNorm stem_;
  std::vector<std::shared_ptr<ResidualBlock>> blocks_;
  std::shared_ptr<layers::Linear> fc_;
};

template <Design design>
std::shared_ptr<ArrayModel> make_resnet(const ModelSizes& sizes, const ArrayModel::Ends& ends,
                                        at::Generator& random) {
  return std::make_shared<ResNet>(design, sizes, ends, random);
}

void refuse_layers(ModelConfig& model) {
  if (model.layers > 0) throw InputError("{} has its depth in its name. Leave model.layers out.", model.name);
}

}  // namespace

ModelKind resnet18_model() {
  return {.name = "resnet18",
          .defaults = {.width = 64},
          .make = make_resnet<Design{.blocks = {2, 2, 2, 2}}>,
          .resolve = refuse_layers,
          .is_light = true,
          .has_batch_norm = true,
          .takes_any_image_size = true,
          .input_layers = {"conv1"},
          .target_layers = {"fc"}};
}

ModelKind resnet50_model() {
  return {.name = "resnet50",
          .defaults = {.width = 64},
          .make = make_resnet<Design{.blocks = {3, 4, 6, 3}, .bottleneck = true}>,
          .resolve = refuse_layers,
          .has_batch_norm = true,
          .takes_any_image_size = true,
          .input_layers = {"conv1"},
          .target_layers = {"fc"}};
}

}  // namespace dtrain::models
