#include "dtrain/models/yolo.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/models/image_layers.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

using layers::add;
using layers::List;
using Shape = layers::Convolution::Shape;
/// The feature maps at strides 8, 16 and 32.
using FeatureMaps = std::array<at::Tensor, 3>;

struct ConvBlock : layers::ConvNorm {
  using ConvNorm::ConvNorm;
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    return norm->forward(conv->forward(x), ops::Activation::silu);
  }
};

/// A cross-stage partial block. Half of the channels go through pairs of convolutions and half bypass them.
/// Both halves and each pair's output are then concatenated and merged.
struct CrossStage : torch::nn::Module {
  struct Sizes {
    int64_t inputs = 0;
    int64_t outputs = 0;
    int64_t pairs = 1;
    bool residual = false;
  };

  CrossStage(const Sizes& sizes, at::Generator& random)
      : bypass(add<ConvBlock>(*this, "round", Shape{sizes.inputs, sizes.outputs / 2, 1}, random)),
        trunk(add<ConvBlock>(*this, "through", Shape{sizes.inputs, sizes.outputs / 2, 1}, random)),
        blocks(add<List<ConvBlock>>(*this, "units")),
        merge(add<ConvBlock>(*this, "merge", Shape{(2 + sizes.pairs) * (sizes.outputs / 2), sizes.outputs, 1},
                             random)),
        residual(sizes.residual) {
    for (int64_t i = 0; i < 2 * sizes.pairs; ++i) {
      blocks->append(Shape{sizes.outputs / 2, sizes.outputs / 2}, random);
    }
  }

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    std::vector<at::Tensor> parts = {bypass->forward(x), trunk->forward(x)};
    for (size_t i = 0; i < blocks->items.size(); i += 2) {
      const at::Tensor y = blocks->items[i + 1]->forward(blocks->items[i]->forward(parts.back()));
      parts.push_back(residual ? parts.back() + y : y);
    }
    return merge->forward(at::cat(parts, 1));
  }

  std::shared_ptr<ConvBlock> bypass, trunk;
  std::shared_ptr<List<ConvBlock>> blocks;
  std::shared_ptr<ConvBlock> merge;
  bool residual;
};

/// One branch of a detection head: two convolutions, and then a linear layer that is applied to each cell.
struct Branch : torch::nn::Module {
  Branch(int64_t inputs, int64_t hidden, int64_t outputs, at::Generator& random)
      : first(add<ConvBlock>(*this, "first", Shape{inputs, hidden}, random)),
        second(add<ConvBlock>(*this, "second", Shape{hidden, hidden}, random)),
        out(add<layers::Linear>(*this, "out", hidden, outputs, random)) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x, Dropout& dropout) const {
    const at::Tensor cells = second->forward(first->forward(x)).permute({0, 2, 3, 1}).flatten(1, 2);
    return out->forward(dropout(cells)).to(at::kFloat).unflatten(1, {x.size(2), x.size(3)});
  }

  std::shared_ptr<ConvBlock> first, second;
  std::shared_ptr<layers::Linear> out;
};

}  // namespace

struct Yolo::Backbone : torch::nn::Module {
  Backbone(int64_t width, int64_t depth, at::Generator& random)
      : down(add<List<ConvBlock>>(*this, "down")),
        stages(add<List<CrossStage>>(*this, "stages")),
        narrow(add<ConvBlock>(*this, "narrow", Shape{16 * width, 8 * width, 1}, random)),
        widen(add<ConvBlock>(*this, "widen", Shape{32 * width, 16 * width, 1}, random)) {
    down->append(Shape{3, width, 3, 2}, random);
    for (const int64_t pairs : {depth, 2 * depth, 2 * depth, depth}) {
      down->append(Shape{width, 2 * width, 3, 2}, random);
      width *= 2;
      stages->append(CrossStage::Sizes{width, width, pairs, true}, random);
    }
  }

  [[nodiscard]] FeatureMaps forward(const at::Tensor& images) const {
    std::vector<at::Tensor> maps = {down->items[0]->forward(images)};
    for (size_t i = 0; i < stages->items.size(); ++i) {
      maps.push_back(stages->items[i]->forward(down->items[i + 1]->forward(maps.back())));
    }
    // Spatial pyramid pooling (He et al. 2015), over 5, 9 and 13 cells.
    std::vector<at::Tensor> pooled = {narrow->forward(maps[4])};
    while (pooled.size() < 4) pooled.push_back(at::max_pool2d(pooled.back(), 5, 1, 2));
    return {maps[2], maps[3], widen->forward(at::cat(pooled, 1))};
  }

  std::shared_ptr<List<ConvBlock>> down;
  std::shared_ptr<List<CrossStage>> stages;
  std::shared_ptr<ConvBlock> narrow, widen;
};

struct Yolo::Pyramid : torch::nn::Module {
  Pyramid(int64_t width, int64_t depth, at::Generator& random)
      : stages(add<List<CrossStage>>(*this, "stages")), down(add<List<ConvBlock>>(*this, "down")) {
    for (const auto& [inputs, outputs] : {std::pair(24, 8), {12, 4}, {12, 8}, {24, 16}}) {
      stages->append(CrossStage::Sizes{inputs * width, outputs * width, depth}, random);
    }
    for (const int64_t channels : {4 * width, 8 * width}) {
      down->append(Shape{channels, channels, 3, 2}, random);
    }
  }

  [[nodiscard]] FeatureMaps forward(const FeatureMaps& maps) const {
    const auto merge = [&](size_t stage, const at::Tensor& resized, const at::Tensor& lateral) {
      return stages->items[stage]->forward(at::cat({resized.to(lateral.scalar_type()), lateral}, 1));
    };
    const auto upsample = [](const at::Tensor& x) {
      return at::upsample_nearest2d(x, {2 * x.size(2), 2 * x.size(3)})
          .contiguous(at::MemoryFormat::ChannelsLast);
    };
    const at::Tensor between = merge(0, upsample(maps[2]), maps[1]);
    const at::Tensor fine = merge(1, upsample(between), maps[0]);
    const at::Tensor middle = merge(2, down->items[0]->forward(fine), between);
    return {fine, middle, merge(3, down->items[1]->forward(middle), maps[2])};
  }

  std::shared_ptr<List<CrossStage>> stages;
  std::shared_ptr<List<ConvBlock>> down;
};

struct Yolo::Head : torch::nn::Module {
  Head(int64_t inputs, int64_t width, int64_t class_count, at::Generator& random)
      : edges(add<Branch>(*this, "edges", inputs, 4 * width, 4 * kBins, random)),
        classes(add<Branch>(*this, "classes", inputs, 4 * width, class_count, random)) {
    const at::NoGradGuard no_grad;
    // Start with low scores, or the many background cells would swamp the first steps (Lin et al. 2017).
    classes->out->bias.fill_(std::log(0.01 / static_cast<double>(class_count)));
    // Start with boxes about four cells wide, which overlap the objects that this feature map is for.
    edges->out->bias.copy_((at::arange(kBins, at::kFloat) * -0.4).repeat(4));
  }

  std::shared_ptr<Branch> edges, classes;
};

Yolo::Yolo(const ModelSizes& sizes, int64_t classes, at::Generator& random)
    : backbone_(add<Backbone>(*this, "backbone", sizes.width, sizes.layers, random)),
      pyramid_(add<Pyramid>(*this, "pyramid", sizes.width, sizes.layers, random)) {
  const auto heads = add<List<Head>>(*this, "heads");
  for (const int64_t times : {4, 8, 16}) heads->append(times * sizes.width, sizes.width, classes, random);
  heads_ = heads->items;
}

Yolo::Output Yolo::forward(const at::Tensor& images, Dropout& dropout) const {
  const FeatureMaps maps = pyramid_->forward(backbone_->forward(layers::channels_second(images)));
  std::vector<Level> levels;
  levels.reserve(maps.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    levels.push_back({.logits = heads_[i]->classes->forward(maps.at(i), dropout),
                      .edges = heads_[i]->edges->forward(maps.at(i), dropout),
                      .stride = kFinestStride << i});
  }
  return Output::of(levels);
}

Yolo::Output Yolo::Output::of(std::span<const Level> levels) {
  std::vector<at::Tensor> logits;
  std::vector<at::Tensor> edges;
  std::vector<at::Tensor> centers;
  std::vector<at::Tensor> strides;
  for (const Level& level : levels) {
    const at::TensorOptions floats = level.logits.options();
    logits.push_back(level.logits.flatten(1, 2));
    edges.push_back(level.edges.flatten(1, 2));
    const auto along = [&](int64_t axis) {
      return (at::arange(level.logits.size(axis), floats) + 0.5) * level.stride;
    };
    centers.push_back(at::stack(at::meshgrid({along(2), along(1)}, "xy"), 2).flatten(0, 1));
    strides.push_back(at::full({centers.back().size(0), 1}, level.stride, floats));
  }
  return {.logits = at::cat(logits, 1),
          .edges = at::cat(edges, 1).unflatten(2, {4, kBins}).log_softmax(3),
          .centers = at::cat(centers),
          .strides = at::cat(strides),
          .finest_stride = std::ranges::min(levels, {}, &Level::stride).stride};
}

at::Tensor Yolo::Output::corners() const {
  const at::Tensor distances = (edges.exp() * at::arange(kBins, edges.options())).sum(3) * strides;
  return at::cat({centers - distances.slice(2, 0, 2), centers + distances.slice(2, 2)}, 2);
}

ModelKind yolo_model() {
  return {.name = "yolo",
          .defaults = {.width = 16, .layers = 1},
          .has_batch_norm = true,
          .target_layers = {"heads.*.classes.out"},
          .outer_layers = {"heads.*.out"}};
}

}  // namespace dtrain::models
