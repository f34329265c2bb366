// A linear layer fused with cross-entropy. With a large vocabulary the logits are a step's largest tensor, so
// only a few rows exist at a time, and stay in cache through the three matrix multiplies that use them.

#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

constexpr int64_t kBlock = 126;

/// Pads a row of logits to an odd number of cache lines, so that a tile's rows fall in different cache sets.
int64_t padded_classes(int64_t classes) {
  return (ceil_div(classes, kernels::kWidthMultiple) | 1) * kernels::kWidthMultiple;
}

/// Overwrites rows of logits with their gradients, and writes each row's loss.
void losses_and_gradients(const kernels::LogitsRow& shape, std::span<const int64_t> labels, int64_t ignored,
                          float* rows, float* losses) {
  in_parallel(std::ssize(labels), threads_for(std::ssize(labels) * shape.width * 8),
              [&](Range part, int64_t) {
                for (int64_t i = part.begin; i < part.end; ++i) {
                  float* row = rows + (i * shape.width);
                  TORCH_CHECK(labels[i] == ignored || (labels[i] >= 0 && labels[i] < shape.classes),
                              "a label is out of range");
                  if (labels[i] == ignored) std::fill_n(row, shape.width, 0);
                  losses[i] = labels[i] == ignored ? 0 : kernel_set().cross_entropy(shape, labels[i], row);
                }
              });
}

/// The fused operation. Forward computes the gradients too, and backward only scales them.
struct LinearCrossEntropy : torch::autograd::Function<LinearCrossEntropy> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const Labels& labels, bool training) {
    const int64_t rows = x.size(0);
    const int64_t inputs = x.size(1);
    const int64_t classes = weight.size(0);
    const int64_t width = padded_classes(classes);
    const at::Tensor by_input = transposed(at::constant_pad_nd(weight, {0, 0, 0, width - classes}));
    const at::Tensor wide_bias = at::constant_pad_nd(bias, {0, width - classes});
    const at::Tensor ids = labels.ids.contiguous();
    const at::Tensor block = at::empty({kBlock, width}, x.options());
    const at::Tensor losses = at::empty({rows}, x.options());
    const at::Tensor dx = at::empty_like(x);
    const bool trains_weight = training && weight.requires_grad();
    const at::Tensor dweight = trains_weight ? at::empty_like(by_input) : at::Tensor();
    const at::Tensor dbias = at::empty({ceil_div(rows, kBlock), width}, x.options());

    for (int64_t first = 0; first < rows; first += kBlock) {
      const int64_t count = std::min(kBlock, rows - first);
      const float* in = floats(x) + (first * inputs);
      float* logits = floats(block);
      multiply({.m = count,
                .n = width,
                .k = inputs,
                .a = {in, inputs, 1},
                .b = {floats(by_input), width},
                .c = {logits, width},
                .bias = floats(wide_bias)});
      losses_and_gradients(
          {.classes = classes, .width = width, .smoothing = static_cast<float>(labels.smoothing)},
          std::span(ids.const_data_ptr<int64_t>() + first, count), labels.ignored, logits,
          floats(losses) + first);
      if (!training) continue;
      multiply({.m = count,
                .n = inputs,
                .k = classes,
                .a = {logits, width, 1},
                .b = {floats(weight), inputs},
                .c = {floats(dx) + (first * inputs), inputs}});
      kernel_set().sum_rows({.count = count, .width = width}, logits,
                            floats(dbias) + (first / kBlock * width));
      if (!trains_weight) continue;
      multiply({.m = inputs,
                .n = width,
                .k = count,
                .a = {in, 1, inputs},
                .b = {logits, width},
                .c = {floats(dweight), width},
                .accumulate = first > 0});
    }
    if (training) {
      context->save_for_backward({dx,
                                  trains_weight ? transposed(dweight).narrow(0, 0, classes) : at::Tensor(),
                                  dbias.sum(0).narrow(0, 0, classes), weight});
    }
    return losses.sum();
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& scale = grad_outputs[0];
    const at::Tensor in_place = gradient_buffer(saved[3]);
    if (in_place.defined()) in_place.addcmul_(saved[1], scale);
    return {saved[0] * scale,
            in_place.defined() || !saved[1].defined() ? at::Tensor() : saved[1] * scale,
            saved[2] * scale,
            {},
            {}};
  }
};

}  // namespace

std::optional<at::Tensor> linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias, const Labels& labels) {
  if (!multiplies_in_fp32(x) || !is_linear_layer(x, weight, bias) ||
      labels.ids.numel() * x.size(-1) != x.numel()) {
    return std::nullopt;
  }
  return LinearCrossEntropy::apply(x.flatten(0, -2).contiguous(), weight.contiguous(),
                                   bias.defined() ? bias : x.new_zeros({weight.size(0)}), labels,
                                   at::GradMode::is_enabled());
}

}  // namespace dtrain::ops::cpu
