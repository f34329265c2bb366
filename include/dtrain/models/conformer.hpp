#pragma once

#include "dtrain/models/layers.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain::models {

/// The Conformer encoder (Gulati et al. 2020), with rotary position embeddings. It has LayerNorm in place of
/// BatchNorm, so that no sample's output depends on its padding or on the rest of its batch.
class Conformer final : public torch::nn::Module {
 public:
  /// With 0 `outputs` it has no output layer, and gives the frames of its last block.
  Conformer(const ModelSizes& sizes, int64_t bins, int64_t outputs, at::Generator& random);

  /// The number of output frames. The two subsampling convolutions of stride 2 leave one frame in four.
  static constexpr int64_t output_frames(int64_t frames) { return (frames + 3) / 4; }

  /// `features` is [batch, frames, bins], with zeros past each sample's length. Returns fp32 logits, [batch,
  /// output frames, outputs].
  at::Tensor forward(const at::Tensor& features, const at::Tensor& lengths, Dropout& dropout);

 private:
  struct Subsampling;
  struct Block;

  int64_t head_size_;
  std::shared_ptr<Subsampling> subsampling_;
  std::shared_ptr<layers::List<Block>> blocks_;
  std::shared_ptr<layers::Linear> output_;
};

}  // namespace dtrain::models
