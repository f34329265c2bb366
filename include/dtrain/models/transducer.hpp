#pragma once

#include "dtrain/models/layers.hpp"
#include "dtrain/models/model.hpp"
#include "dtrain/ops/transducer.hpp"

namespace dtrain::models {

/// The layers that make an encoder into a transducer (Graves 2012): a stateless predictor, which sees only
/// the last few tokens (Ghodsi et al. 2020), and a joiner. Class 0 is the blank.
class TransducerHead final : public torch::nn::Module {
 public:
  /// The head is a child of its encoder under this name, so the encoder's weights keep their own names.
  static constexpr const char* kName = "transducer";

  struct Sizes {
    int64_t encoder_width = 0;
    int64_t width = 0;
    int64_t context = 0;
    int64_t classes = 0;
  };

  TransducerHead(const Sizes& sizes, at::Generator& random);

  /// Each sample's loss, from the encoder's frames, [batch, frames, encoder's width].
  [[nodiscard]] at::Tensor losses(const at::Tensor& frames, const ops::TransducerTargets& targets,
                                  Dropout& dropout) const;

  /// For a search: brings the encoder's frames to the joiner's width.
  [[nodiscard]] at::Tensor project(const at::Tensor& frames) const { return encoder_proj_->forward(frames); }
  /// The fp32 log-probabilities of the next step, for rows of `project` and of tokens, [rows, context].
  [[nodiscard]] at::Tensor log_probs(const at::Tensor& projected, const at::Tensor& contexts) const;

 private:
  struct Embedding;

  [[nodiscard]] at::Tensor predict(const at::Tensor& contexts, Dropout& dropout) const;

  Sizes sizes_;
  std::shared_ptr<Embedding> embedding_;
  std::shared_ptr<layers::Linear> predictor_proj_;
  std::shared_ptr<layers::Linear> encoder_proj_;
  std::shared_ptr<layers::Linear> output_;
};

}  // namespace dtrain::models
