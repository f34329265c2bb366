#include "dtrain/core/arithmetic.hpp"
#include "dtrain/models/layers.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

/// An MLP on the flattened input, with ReLU and dropout. With model.layers 0, it is a linear model.
class Mlp final : public ArrayModel {
 public:
  Mlp(const ModelSizes& sizes, const Ends& ends, at::Generator& random)
      : hidden_(layers::add<layers::List<layers::Linear>>(*this, "hidden")) {
    int64_t width = product(ends.input_shape);
    for (int64_t i = 0; i < sizes.layers; ++i) {
      hidden_->append(std::exchange(width, sizes.width), sizes.width, random);
    }
    output_ = layers::add<layers::Linear>(*this, "output", width, ends.outputs, random);
  }

  [[nodiscard]] bool can_be_captured() const override { return true; }

  at::Tensor forward(const at::Tensor& input, Dropout& dropout) override {
    at::Tensor x = input.reshape({input.size(0), -1});
    for (const auto& layer : hidden_->items) x = dropout(layer->forward(x, ops::Activation::relu));
    return output_->forward(x);
  }

 private:
  std::shared_ptr<layers::List<layers::Linear>> hidden_;
  std::shared_ptr<layers::Linear> output_;
};

}  // namespace

ModelKind mlp_model() {
  return {.name = "mlp",
          .defaults = {.width = 128, .layers = 2},
          .make = make_model<Mlp>,
          .concatenates_inputs = true,
          .is_light = true,
          .needs_standard_inputs = true,
          .input_layers = {"hidden.0"},
          .target_layers = {"output"}};
}

}  // namespace dtrain::models
