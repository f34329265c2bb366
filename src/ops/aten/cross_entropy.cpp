
#include "ops/aten.hpp"

namespace dtrain::ops::aten {

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                const Labels& labels) {
  const at::Tensor logits = aten::linear(x, weight, bias, Activation::none);
  return at::cross_entropy_loss(logits.to(at::promote_types(logits.scalar_type(), at::kFloat)).flatten(0, -2),
                                labels.ids.flatten(), {}, at::Reduction::Sum, labels.ignored,
                                labels.smoothing);
}

}  // namespace dtrain::ops::aten
