#include "dtrain/models/transducer.hpp"

#include <ATen/ATen.h>

namespace dtrain::models {

/// A token's row holds a vector for each place in the context, the oldest first.
struct TransducerHead::Embedding : torch::nn::Module {
  Embedding(const Sizes& sizes, at::Generator& random)
      : weight(register_parameter("weight", at::randn({sizes.classes, sizes.context * sizes.width}, random) /
                                                std::sqrt(static_cast<double>(sizes.context)))) {}

  at::Tensor weight;
};

TransducerHead::TransducerHead(const Sizes& sizes, at::Generator& random)
    : sizes_(sizes),
      embedding_(layers::add<Embedding>(*this, "embedding", sizes, random)),
      predictor_proj_(layers::add<layers::Linear>(*this, "predictor_proj", sizes.width, sizes.width, random)),
      encoder_proj_(
          layers::add<layers::Linear>(*this, "encoder_proj", sizes.encoder_width, sizes.width, random)),
      output_(layers::add<layers::Linear>(*this, "output", sizes.width, sizes.classes, random)) {}

at::Tensor TransducerHead::predict(const at::Tensor& contexts, Dropout& dropout) const {
  const at::Tensor rows = (contexts * sizes_.context) + at::arange(sizes_.context, contexts.options());
  const at::Tensor summed = at::embedding(embedding_->weight.view({-1, sizes_.width}), rows).sum(-2);
  return predictor_proj_->forward(dropout(summed, {}, {.activation = ops::Activation::relu}));
}

at::Tensor TransducerHead::losses(const at::Tensor& frames, const ops::TransducerTargets& targets,
                                  Dropout& dropout) const {
  const at::Tensor contexts =
      at::constant_pad_nd(targets.labels, {sizes_.context, 0}).unfold(1, sizes_.context, 1);
  const at::Tensor projected = project(frames);
  return ops::transducer_loss(projected, predict(contexts, dropout), output_->weight, output_->bias, targets);
}

at::Tensor TransducerHead::log_probs(const at::Tensor& projected, const at::Tensor& contexts) const {
  Dropout none;
  const at::Tensor hidden = (projected.to(at::kFloat) + predict(contexts, none)).tanh_();
  return output_->forward(hidden).to(at::kFloat).log_softmax(1);
}

}  // namespace dtrain::models
