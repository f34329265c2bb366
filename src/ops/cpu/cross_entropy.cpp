// A linear layer fused with cross-entropy. With a large vocabulary the logits are a step's largest tensor, so
// only one block of rows exists at a time, and rows whose label is ignored are never computed.

#include "dtrain/ops/trial_scale.hpp"
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// Pads a row of logits to an odd number of cache lines, so that a tile's rows fall in different cache sets.
int64_t padded_classes(int64_t classes) {
  return (ceil_div(classes, kernels::kWidthMultiple) | 1) * kernels::kWidthMultiple;
}

/// The matrix multiplies between the output layer and a block of logits, in the dtype `type`.
struct OutputLayer {
  at::Tensor weight;
  at::ScalarType type;
  int64_t classes = weight.size(0);
  int64_t inputs = weight.size(1);

  void run(const kernels::Matmul& p) const {
    type == at::kFloat ? multiply(p) : multiply_by_libtorch(p, type);
  }

  /// Each block reads the whole weight, so blocks are as large as they can be for twice the weight's memory.
  [[nodiscard]] int64_t blocks_for(int64_t rows) const {
    constexpr int64_t kFewestRows = 256;
    return ceil_div(rows, std::max(2 * inputs, kFewestRows));
  }

  /// The floats of the block of logits, and of the earlier blocks' sum if there are any.
  [[nodiscard]] int64_t floats_for(int64_t rows) const {
    const int64_t blocks = blocks_for(rows);
    return (ceil_div(rows, blocks) * padded_classes(classes)) + (blocks > 1 ? weight.numel() : 0);
  }

  /// Returns the further memory that a `TrialScale` asks for.
  [[nodiscard]] at::Tensor ballast(int64_t rows) const {
    if (TrialScale::factor() <= 1) return {};
    const int64_t more =
        floats_for(std::llround(static_cast<double>(rows) * TrialScale::factor())) - floats_for(rows);
    return at::empty({std::max<int64_t>(more, 0)}, at::kFloat);
  }

  void compute_logits(const at::Tensor& x, const at::Tensor& bias, const at::Tensor& logits) const {
    run({.m = x.size(0),
         .n = classes,
         .k = inputs,
         .a = {floats(x), inputs},
         .b = {floats(weight), 1, inputs},
         .c = {floats(logits), logits.size(1)},
         .bias = floats(bias)});
  }

  void compute_input_gradient(const at::Tensor& dlogits, const at::Tensor& dx) const {
    run({.m = dx.size(0),
         .n = inputs,
         .k = classes,
         .a = {floats(dlogits), dlogits.size(1)},
         .b = {floats(weight), inputs},
         .c = {floats(dx), inputs}});
  }

  void compute_weight_gradient(const at::Tensor& dlogits, const at::Tensor& x, const at::Tensor& dweight,
                               bool accumulate) const {
    run({.m = classes,
         .n = inputs,
         .k = x.size(0),
         .a = {floats(dlogits), 1, dlogits.size(1)},
         .b = {floats(x), inputs},
         .c = {floats(dweight), inputs},
         .accumulate = accumulate});
  }
};

/// Overwrites rows of logits with their gradients, and writes each row's loss.
void losses_and_gradients(const kernels::LogitsRow& shape, std::span<const int64_t> labels, float* rows,
                          float* losses) {
  in_parallel(std::ssize(labels), threads_for(std::ssize(labels) * shape.width * 8), [&](Range own, int64_t) {
    for (int64_t i = own.begin; i < own.end; ++i) {
      TORCH_CHECK(labels[i] >= 0 && labels[i] < shape.classes, "a label is out of range");
      losses[i] = kernel_set().cross_entropy(shape, labels[i], rows + (i * shape.width));
    }
  });
}

/// The fused operation. Forward computes the gradients too, and backward scales them. The last block's part
/// of the weight's gradient waits for backward, which can add it straight to the parameter's.
struct LinearCrossEntropy : torch::autograd::Function<LinearCrossEntropy> {
  enum Saved : uint8_t { kWeight, kInputGradient, kBiasGradient, kEarlierBlocks, kLastRows, kLastLogits };

  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& given_bias, const Labels& labels,
                            at::ScalarType type, bool training) {
    const at::Tensor bias = given_bias.value_or(at::Tensor());
    const OutputLayer layer{.weight = weight, .type = type};
    const kernels::LogitsRow shape{.classes = layer.classes,
                                   .width = padded_classes(layer.classes),
                                   .smoothing = static_cast<float>(labels.smoothing)};
    const int64_t blocks = layer.blocks_for(x.size(0));
    const at::Tensor logits = at::empty({ceil_div(x.size(0), blocks), shape.width}, x.options());
    const at::Tensor losses = at::empty({x.size(0)}, x.options());
    const bool trains_weight = training && weight.requires_grad();
    const at::Tensor dx = training && x.requires_grad() ? at::empty_like(x) : at::Tensor();
    const at::Tensor dbias = training && bias.defined() ? at::zeros_like(bias) : at::Tensor();
    const at::Tensor earlier = trains_weight && blocks > 1 ? at::empty_like(weight) : at::Tensor();
    at::Tensor rows;
    for (int64_t block = 0; block < blocks; ++block) {
      const Range own = split_range(x.size(0), block, blocks);
      rows = x.slice(0, own.begin, own.end);
      layer.compute_logits(rows, bias, logits);
      losses_and_gradients(shape, std::span(labels.ids.const_data_ptr<int64_t>() + own.begin, own.size()),
                           floats(logits), floats(losses) + own.begin);
      if (dx.defined()) layer.compute_input_gradient(logits, dx.slice(0, own.begin, own.end));
      if (dbias.defined()) {
        dbias.add_(column_sums({.count = own.size(), .width = layer.classes}, {floats(logits), shape.width}));
      }
      if (trains_weight && block + 1 < blocks) {
        layer.compute_weight_gradient(logits, rows, earlier, block > 0);
      }
    }
    context->save_for_backward({weight, dx, dbias, earlier, trains_weight ? rows : at::Tensor(),
                                trains_weight ? logits : at::Tensor(),
                                trains_weight ? layer.ballast(x.size(0)) : at::Tensor()});
    context->saved_data["type"] = type;
    return losses.sum();
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& scale = grad_outputs[0];
    const auto scaled = [&](Saved index) {
      return saved[index].defined() ? saved[index] * scale : at::Tensor();
    };
    Gradients gradients = {scaled(kInputGradient), {}, scaled(kBiasGradient), {}, {}, {}};
    if (!saved[kLastLogits].defined()) return gradients;
    const WeightGradient dweight(saved[kWeight]);
    const OutputLayer layer{.weight = saved[kWeight], .type = context->saved_data["type"].toScalarType()};
    layer.compute_weight_gradient(saved[kLastLogits], scaled(kLastRows), dweight.memory, dweight.in_place);
    if (saved[kEarlierBlocks].defined()) dweight.memory.addcmul_(saved[kEarlierBlocks], scale);
    gradients[1] = dweight.for_autograd();
    return gradients;
  }
};

}  // namespace

std::optional<at::Tensor> linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                               const at::Tensor& bias, const Labels& labels) {
  if (!is_linear_layer(x, weight, bias) || labels.ids.numel() * x.size(-1) != x.numel()) return std::nullopt;
  at::Tensor rows = as_floats(x).view({-1, x.size(-1)});
  at::Tensor ids = labels.ids.flatten().contiguous();
  if (std::ranges::count(std::span(ids.const_data_ptr<int64_t>(), ids.numel()), labels.ignored) > 0) {
    const at::Tensor counted = ids.ne(labels.ignored).nonzero().flatten();
    if (counted.numel() == 0) return std::nullopt;
    rows = ops::embedding(rows, counted);
    ids = ids.index_select(0, counted);
  }
  return LinearCrossEntropy::apply(
      rows, weight.contiguous(), bias.defined() ? std::optional(bias.contiguous()) : std::nullopt,
      Labels{.ids = ids, .smoothing = labels.smoothing}, matmul_dtype(x), at::GradMode::is_enabled());
}

}  // namespace dtrain::ops::cpu
