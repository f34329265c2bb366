// The start-up comparison of each CUDA kernel with ATen. ATen computes in fp32, on the kernel's input values.
#include <fmt/format.h>

#include <cmath>

#include "comparison.hpp"
#include "dtrain/ops/reductions.hpp"
#include "ops/aten.hpp"
#include "support.hpp"

namespace dtrain::ops::cuda {
namespace {

constexpr int64_t kMostElements = 1 << 21;
/// The fewest rows to check a kernel on. With fewer, a statistic could be too small to compare.
constexpr int64_t kLeastRows = 33;
constexpr double kFloatTolerance = 2e-4;

int64_t rows_to_check(int64_t rows, int64_t width) {
  return std::max(std::min(rows, kMostElements / width), kLeastRows);
}

/// Returns a tolerance that allows for several roundings to the least precise of `types`.
double tolerance_for(std::initializer_list<at::ScalarType> types) {
  if (std::ranges::count(types, at::kBFloat16) > 0) return 3e-2;
  return std::ranges::count(types, at::kHalf) > 0 ? 6e-3 : kFloatTolerance;
}

/// Returns the tolerance for a matrix multiply. TF32 counts as fp16, since both have 10 mantissa bits.
double matmul_tolerance(const LinearSignature& signature) {
  return tolerance_for(
      {signature.x, signature.matmul_dtype, at::globalContext().allowTF32CuBLAS() ? at::kHalf : at::kFloat});
}

/// Masks out ReLU inputs near 0, where rounding could flip the sign and so change the whole gradient.
at::Tensor away_from_relu_kink(const at::Tensor& before_relu) { return before_relu.abs() > 0.1; }

/// Makes a linear layer's inputs. Scaling the weights by a power of 2 keeps them exact, and outputs near 1.
std::vector<Comparison::Input> linear_inputs(const LinearSignature& s, int64_t rows, double mean_weight,
                                             Comparison& c) {
  const double scale = std::exp2(-std::round(std::log2(static_cast<double>(s.inputs)) / 2));
  return {{.name = "the input", .values = c.normal({rows, s.inputs}), .type = s.x},
          {.name = "the weight", .values = c.normal({s.outputs, s.inputs}).add_(mean_weight).mul_(scale)},
          {.name = "the bias", .values = s.bias ? c.normal({s.outputs}) : at::Tensor()}};
}

void compare_linear(const LinearSignature& s, int64_t rows, Comparison& c) {
  const std::vector<Comparison::Input> inputs = linear_inputs(s, rows, 0, c);
  const Activation activation = s.relu ? Activation::relu : Activation::none;
  c.expect_same(
      {.inputs = inputs,
       .outputs = {"the output"},
       .kernel = [&](const Tensors& t) { return Tensors{unchecked::linear(s, t[0], t[1], t[2])}; },
       .aten = [&](const Tensors& t) { return Tensors{aten::linear(t[0], t[1], t[2], activation)}; },
       .gradient_mask =
           s.relu ? away_from_relu_kink(at::linear(inputs[0].values, inputs[1].values, inputs[2].values))
                  : at::Tensor(),
       .tolerance = matmul_tolerance(s)});
}

/// Shrinks a layer's input width, keeping it modulo 8, if several copies of its weight would be too large.
LinearSignature within_memory(LinearSignature s) {
  constexpr int64_t kMostWeights = 1 << 24;
  s.inputs = std::min(s.inputs, (std::max<int64_t>(kMostWeights / s.outputs / 8, 8) * 8) + (s.inputs % 8));
  return s;
}

/// Checks the bias gradient's path for many rows, which a later batch may take even if the trial's did not.
/// It uses a small layer with the same alignment and padding as the real one.
void compare_many_rows(LinearSignature s, Comparison& c) {
  s.inputs = std::min(s.inputs, 8 + (s.inputs % 8));
  constexpr int64_t kPaddedLayer = 320;
  s.outputs = s.outputs > kPaddedLayer ? kPaddedLayer + (s.outputs % cuda_kernels::kClassMultiple)
                                       : std::min(s.outputs, 16 + (s.outputs % 8));
  compare_linear(s, cuda_kernels::kFewRows + 1, c);
}

void compare(const LinearSignature& signature, int64_t rows, Comparison& c) {
  const LinearSignature s = within_memory(signature);
  const int64_t checked = rows_to_check(rows, std::max(s.inputs, s.outputs));
  compare_linear(s, checked, c);
  if (checked > cuda_kernels::kFewRows) return compare_linear(s, kLeastRows, c);
  compare_many_rows(s, c);
}

void compare(const CrossEntropySignature& signature, int64_t most_rows, Comparison& c) {
  const LinearSignature s = within_memory(signature.linear);
  const int64_t rows = rows_to_check(most_rows, std::max(s.inputs, s.outputs));
  compare_many_rows(s, c);
  // With weights of nonzero mean, the input's gradient reveals an error that is spread over many classes.
  const std::vector<Comparison::Input> inputs = linear_inputs(s, rows, 0.5, c);
  // Even rows take labels counted down from the last class, odd rows their top class, and some are ignored.
  const at::Tensor row = at::arange(rows, at::device(c.device()).dtype(at::kLong));
  const at::Tensor likeliest = at::linear(inputs[0].values, inputs[1].values, inputs[2].values).argmax(1);
  const at::Tensor ids = at::where(row.remainder(2) == 0, (-1 - (row * 37)).remainder(s.outputs), likeliest);
  const Labels labels{
      .ids = ids.masked_fill(row.remainder(7) == 3, -100), .ignored = -100, .smoothing = signature.smoothing};
  c.expect_same(
      {.inputs = inputs,
       .outputs = {"the loss"},
       .kernel =
           [&](const Tensors& t) {
             return Tensors{unchecked::linear_cross_entropy(s, t[0], t[1], t[2], labels)};
           },
       .aten =
           [&](const Tensors& t) { return Tensors{aten::linear_cross_entropy(t[0], t[1], t[2], labels)}; },
       .tolerance = matmul_tolerance(s)});
}

void compare(const DropoutSignature& s, int64_t rows, Comparison& c) {
  constexpr int64_t kSamples = 3;
  const std::vector<int64_t> shape = {kSamples, ceil_div(rows_to_check(rows, s.width), kSamples), s.width};
  const bool normalizes = s.normalized != kAbsent;
  const DropoutMask mask{.rate = s.rate,
                         .key = at::full({}, 0x1234567089abcdef, at::device(c.device()).dtype(at::kLong)),
                         .salt = -77};
  const auto outputs = [&](const at::Tensor& sum, const at::Tensor& normalized) {
    if (!normalizes) return Tensors{sum};
    return s.sums() ? Tensors{normalized, sum} : Tensors{normalized};
  };
  const auto kernel = [&](const Tensors& t) {
    const LayerNormOutput y = unchecked::dropout_norm(s, t[0], t[1], mask, {.weight = t[2], .bias = t[3]});
    return outputs(y.sum, y.normalized);
  };
  const auto reference = [&](const Tensors& t) {
    const at::Tensor sum = aten::dropout(t[0], t[1], mask, {.activation = s.activation, .factor = s.factor});
    return outputs(sum, normalizes ? aten::layer_norm(sum, t[2], t[3], kNormEpsilon) : at::Tensor());
  };
  c.expect_same({.inputs = {{.name = "the input", .values = c.normal(shape).add_(0.5), .type = s.x},
                            {.name = "the residual",
                             .values = s.residual == kAbsent ? at::Tensor() : c.normal(shape),
                             .type = s.residual},
                            {.name = "the weight", .values = normalizes ? c.normal({s.width}) : at::Tensor()},
                            {.name = "the bias", .values = normalizes ? c.normal({s.width}) : at::Tensor()}},
                 .outputs = {"the output", "the sum"},
                 .kernel = kernel,
                 .aten = reference,
                 .tolerance = tolerance_for({s.x, s.residual, s.normalized})});
}

void compare(const BatchNormSignature& s, int64_t rows, Comparison& c) {
  // Over many more rows than this, ATen's own rounding error could exceed the tolerance.
  constexpr int64_t kMostRows = 1 << 14;
  const std::vector<int64_t> shape = {rows_to_check(std::min(rows, kMostRows), s.channels), s.channels};
  const at::Tensor x = c.normal(shape).add_(2);
  const at::Tensor residual = s.residual ? c.normal(shape) : at::Tensor();
  const Tensors parameters = {x, c.normal({s.channels}), c.normal({s.channels})};
  const at::Tensor ours = c.normal({2, s.channels}).abs_();
  const at::Tensor reference = ours.clone();
  const auto state = [](const Tensors& t, const at::Tensor& running) {
    return BatchNormState{
        .weight = t[1], .bias = t[2], .running_mean = running[0], .running_var = running[1]};
  };
  c.expect_same({.inputs = {{.name = "the input", .values = x, .type = s.x},
                            {.name = "the weight", .values = parameters[1]},
                            {.name = "the bias", .values = parameters[2]},
                            {.name = "the residual", .values = residual, .type = s.x}},
                 .outputs = {"the output"},
                 .kernel =
                     [&](const Tensors& t) {
                       return Tensors{unchecked::batch_norm(t[0], state(t, ours), s.activation, t[3])};
                     },
                 .aten =
                     [&](const Tensors& t) {
                       return Tensors{aten::batch_norm(t[0], state(t, reference), true, s.activation, t[3])};
                     },
                 .gradient_mask = s.activation == Activation::relu ? away_from_relu_kink(aten::batch_norm(
                                                                         x, state(parameters, ours.clone()),
                                                                         true, Activation::none, residual))
                                                                   : at::Tensor(),
                 .tolerance = tolerance_for({s.x})});
  c.expect_close("a running statistic", ours, reference, kFloatTolerance);
}

/// Returns a random optimizer state, as in the middle of training, with two parameter groups.
UpdateState random_state(const UpdateSignature& s, int64_t size, Comparison& c) {
  const at::TensorOptions options = at::device(c.device()).dtype(at::kFloat);
  const int64_t border = size / 2 / cuda_kernels::kGroupFloats * cuda_kernels::kGroupFloats;
  const int64_t own = s.in_blocks ? size / 2 : size;
  UpdateState state{
      .weights = c.normal({size}),
      .first_moment = c.normal({own}),
      .second_moment = s.kind == UpdateRule::Kind::sgd ? at::Tensor() : c.normal({own}).abs_().add_(0.25),
      .steps = at::full({}, 3, options),
      .groups = {{.ranges = {{.begin = 0, .end = border}}, .weight_decay = 0.25},
                 {.ranges = {{.begin = border, .end = size}}, .lr_factor = 0.5}}};
  if (s.averages) {
    state.average = {.decay = 0.75, .values = c.normal({own}), .total_weight = at::full({}, 2, options)};
  }
  if (s.in_blocks) {
    // This is the second of two ranks, with a piece in each group. The first rank's gradient counts as zero.
    state.share = {.peers = {.start = [](Peers::Collective, const at::Tensor&) {}, .wait = [] {}},
                   .partition = {{{.begin = 0, .end = border}, {.begin = border, .end = size}}, 1, 2},
                   .blocks = size / Share::kBlock};
  }
  return state;
}

UpdateState copy_of(UpdateState state) {
  for (at::Tensor* tensor : {&state.weights, &state.first_moment, &state.second_moment, &state.steps,
                             &state.average.values, &state.average.total_weight}) {
    if (tensor->defined()) *tensor = tensor->clone();
  }
  return state;
}

void compare(const UpdateSignature& s, int64_t most, Comparison& c) {
  const int64_t size = round_up(std::clamp<int64_t>(most, 4 * cuda_kernels::kGroupFloats, kMostElements),
                                s.in_blocks ? 4 * Share::kGrain : 1);
  const UpdateRule rule{.kind = s.kind,
                        .momentum = s.momentum,
                        .nesterov = s.nesterov,
                        .beta2 = s.beta2,
                        .epsilon = s.epsilon,
                        .max_grad_norm = s.clips ? std::sqrt(static_cast<double>(size)) : 0};
  const UpdateState ours = random_state(s, size, c);
  const UpdateState reference = copy_of(ours);
  const at::Tensor groups = unchecked::group_table(ours);
  const auto number = [&](double value) { return at::full({}, value, ours.weights.options()); };
  // The first step is clipped, the second has a loss scale and is not, and the third is skipped.
  for (int step = 0; step < 3; ++step) {
    UpdateArguments arguments{.gradient_sum = c.normal({size}).mul_(8),
                              .count = number(4),
                              .lr = number(0.25),
                              .must_be_finite = number(step == 2 ? INFINITY : 1),
                              .loss_scale = step == 1 ? number(4) : at::Tensor()};
    const at::Tensor gradient = arguments.gradient_sum.clone();
    const UpdateOutcome wanted = aten::update(rule, reference, arguments);
    arguments.gradient_sum = gradient;
    const UpdateOutcome got = unchecked::update(rule, ours, groups, arguments);
    c.expect_close("the norm", got.grad_norm, wanted.grad_norm, kFloatTolerance);
    c.expect_equal("the decision to skip the step", got.applied, wanted.applied);
    c.expect_equal("the zeroed gradient", gradient, at::zeros_like(gradient));
  }
  c.expect_equal("the count of steps", ours.steps, reference.steps);
  c.expect_close("a weight", ours.weights, reference.weights, kFloatTolerance);
  c.expect_close("the first moment", ours.first_moment, reference.first_moment, kFloatTolerance);
  if (ours.second_moment.defined()) {
    c.expect_close("the second moment", ours.second_moment, reference.second_moment, kFloatTolerance);
  }
  if (s.averages) {
    c.expect_close("the moving average", ours.average.values, reference.average.values, kFloatTolerance);
  }
}

void compare(Reduction reduction, int64_t most, Comparison& c) {
  const int64_t size = std::min(most, kMostElements) + 3;
  // Check both an aligned input, and one that starts one float later.
  for (const int64_t skipped : {0, 1}) {
    const at::Tensor values = c.normal({size}).div_(3).slice(0, skipped);
    const at::Tensor ours = at::ones({}, values.options());
    const at::Tensor reference = ours.clone();
    if (reduction == Reduction::squares) {
      aten::add_squares(values, reference);
      unchecked::add_squares(values, ours);
      c.expect_close("the sum", ours, reference, kFloatTolerance);
      continue;
    }
    const at::Tensor our_total = at::arange(values.numel(), values.options().dtype(at::kLong));
    const at::Tensor reference_total = our_total.clone();
    const int64_t bits = skipped == 0 ? 32 : 8;
    aten::add_fixed_point(values.clone(), bits, reference_total, reference);
    unchecked::add_fixed_point(values, bits, our_total, ours);
    c.expect_equal("the total", our_total, reference_total);
    c.expect_equal("the peak", ours, reference);
    c.expect_equal("a zeroed value", values, at::zeros_like(values));
  }
}

const char* type_name(at::ScalarType type) {
  if (type == at::kFloat) return "fp32";
  return type == at::kHalf ? "fp16" : "bf16";
}

std::string title(const LinearSignature& s) {
  return fmt::format("linear from {} to {} in {}", s.inputs, s.outputs, type_name(s.matmul_dtype));
}

std::string title(const CrossEntropySignature& s) {
  return fmt::format("cross entropy of {} classes in {}", s.linear.outputs, type_name(s.linear.matmul_dtype));
}

std::string title(const DropoutSignature& s) {
  if (s.normalized == kAbsent) return fmt::format("dropout in {}", type_name(s.x));
  return fmt::format("LayerNorm of width {} in {}", s.width, type_name(s.x));
}

std::string title(const BatchNormSignature& s) {
  return fmt::format("BatchNorm of {} channels in {}", s.channels, type_name(s.x));
}
std::string title(const UpdateSignature& /*signature*/) { return "the update"; }
std::string title(Reduction reduction) {
  return reduction == Reduction::squares ? "the sum of squares" : "the fixed-point sum";
}

}  // namespace

std::string describe(const Signature& signature) {
  return std::visit([](const auto& s) { return title(s); }, signature);
}

void compare_with_aten(const Signature& signature, int64_t rows, Comparison& comparison) {
  std::visit([&](const auto& s) { compare(s, rows, comparison); }, signature);
}

}  // namespace dtrain::ops::cuda
