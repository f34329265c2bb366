#pragma once

#include "dtrain/models/model.hpp"

namespace dtrain::models {

/// A one-stage detector with no anchor boxes: cross-stage partial blocks (Wang et al. 2020), a top-down and
/// bottom-up feature pyramid (Liu et al. 2018), and a head with one branch for classes and one for boxes.
class Yolo final : public torch::nn::Module {
 public:
  /// The height and width of the input must be multiples of this.
  static constexpr int64_t kSizeMultiple = 32;
  static constexpr int64_t kFinestStride = 8;
  /// A cell predicts its distance to each box edge as a distribution over 0 to 15 strides (Li et al. 2020).
  static constexpr int64_t kBins = 16;

  /// A head's fp32 predictions on one feature map, as [batch, height, width, classes or 4 × bins].
  struct Level {
    at::Tensor logits;
    at::Tensor edges;
    int64_t stride = 0;
  };

  /// The fp32 predictions for the cells of all feature maps, concatenated.
  struct Output {
    static Output of(std::span<const Level> levels);

    /// The class logits, [batch, cells, classes].
    at::Tensor logits;
    /// [batch, cells, 4, bins]: log-probabilities of the distances to the left, top, right and bottom.
    at::Tensor edges;
    /// Each cell's centre, [cells, 2], and its stride, [cells, 1], in pixels.
    at::Tensor centers;
    at::Tensor strides;
    int64_t finest_stride = 0;

    /// Each cell's predicted box, [batch, cells, 4]: left, top, right and bottom, in pixels.
    [[nodiscard]] at::Tensor corners() const;
  };

  Yolo(const ModelSizes& sizes, int64_t classes, at::Generator& random);

  /// `images` is [batch, height, width, 3], with values from 0 to 1.
  [[nodiscard]] Output forward(const at::Tensor& images, Dropout& dropout) const;

 private:
  struct Backbone;
  struct Pyramid;
  struct Head;

  std::shared_ptr<Backbone> backbone_;
  std::shared_ptr<Pyramid> pyramid_;
  std::vector<std::shared_ptr<Head>> heads_;
};

}  // namespace dtrain::models
