// The transducer's loss, fused with its joiner. An alignment is a path through a lattice of frames by tokens,
// and needs only two of the logits in each cell: the blank's, which leads to the next frame, and the next
// token's. So forward keeps just those two, and sums over the paths in double precision.
#include "dtrain/ops/transducer.hpp"

#include <torch/csrc/autograd/custom_function.h>

#include "cpu/operations.hpp"
#include "dtrain/core/arithmetic.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/ops/record.hpp"

namespace dtrain::ops {
namespace {

/// A cell that a smaller share of the paths passes through adds less to a gradient than fp32 can hold.
constexpr double kNegligibleFlow = 1e-12;

/// Some frames of one sample, and for each the cells after this many tokens.
struct LatticeBlock {
  int64_t sample = 0;
  Range frames;
  Range tokens;

  /// This block's part of a tensor of [batch, frames, tokens, ...].
  [[nodiscard]] at::Tensor cells_of(const at::Tensor& lattice) const {
    return lattice[sample].slice(0, frames.begin, frames.end).slice(1, tokens.begin, tokens.end);
  }
  /// This block's part of a tensor of [batch, frames, ...], and of one of [batch, tokens, ...].
  [[nodiscard]] at::Tensor frames_of(const at::Tensor& x) const {
    return x[sample].slice(0, frames.begin, frames.end);
  }
  [[nodiscard]] at::Tensor tokens_of(const at::Tensor& x) const {
    return x[sample].slice(0, tokens.begin, tokens.end);
  }
};

/// A block's logits stay in a CPU's cache, and are enough to fill a GPU.
std::vector<LatticeBlock> lattice_blocks(std::span<const int64_t> frames, std::span<const int64_t> counts,
                                         const at::Tensor& weight) {
  const int64_t values = weight.is_cpu() ? 1 << 17 : 1 << 23;
  const int64_t cells = std::max<int64_t>(values / std::max(weight.size(0), weight.size(1)), 256);
  std::vector<LatticeBlock> blocks;
  for (int64_t i = 0; i < std::ssize(frames); ++i) {
    const int64_t step = ceil_div(cells, counts[i] + 1);
    for (int64_t first = 0; first < frames[i]; first += step) {
      blocks.push_back({.sample = i,
                        .frames = {.begin = first, .end = std::min(first + step, frames[i])},
                        .tokens = {.begin = 0, .end = counts[i] + 1}});
    }
  }
  return blocks;
}

/// Leaves out the tokens at either end of a block whose cells no path passes through. Once a model has learnt
/// to align, those are most.
void narrow_to_paths(LatticeBlock& block, const at::Tensor& occupancy) {
  const at::Tensor most = block.cells_of(occupancy).amax(0);
  const float* of_token = most.const_data_ptr<float>();
  Range& tokens = block.tokens;
  while (tokens.size() > 1 && of_token[tokens.begin] == 0) ++tokens.begin;
  while (tokens.size() > 1 && of_token[tokens.end - 1] == 0) --tokens.end;
}

/// The joiner's operands, with its classes padded for the kernels and its weight in the dtype of a multiply.
struct JoinerOperands {
  JoinerOperands(at::Tensor all_encoded, at::Tensor all_predicted, const at::Tensor& given_weight,
                 const at::Tensor& given_bias, at::ScalarType type)
      : encoded(std::move(all_encoded)), predicted(std::move(all_predicted)) {
    const int64_t padding = round_up(given_weight.size(0), kFusedWidth) - given_weight.size(0);
    weight = at::constant_pad_nd(given_weight, {0, 0, 0, padding}).to(type);
    transposed_weight = weight.t().contiguous();
    bias = at::constant_pad_nd(given_bias, {0, padding}, -HUGE_VAL).to(type);
  }

  /// The joiner's hidden values in a block, as [frames, tokens, width].
  [[nodiscard]] at::Tensor hidden(const LatticeBlock& block) const {
    return (block.frames_of(encoded).unsqueeze(1) + block.tokens_of(predicted)).tanh_();
  }
  [[nodiscard]] at::Tensor logits(const at::Tensor& hidden_values) const {
    return ops::linear(hidden_values.to(weight.scalar_type()), transposed_weight.t(), bias).to(at::kFloat);
  }

  at::Tensor encoded;
  at::Tensor predicted;
  at::Tensor weight;
  at::Tensor transposed_weight;
  at::Tensor bias;
};

/// Sums over the paths through all lattices of a batch, a token at a time.
///
/// Let C(u, t) be the sum of the blanks' log-probabilities in row u before frame t. The forward variable less
/// C, and the backward variable plus C, are then each a running log-sum-exp along the row, of the
/// neighbouring row plus `gains`. Lattices are padded with steps that are certain, so all paths end in the
/// last cell.
class LatticePaths {
 public:
  /// `steps` is [batch, frames + 1, tokens + 1, 2], the log-probabilities of the blank and of the next token.
  explicit LatticePaths(const at::Tensor& steps) {
    const at::Tensor by_token = steps.permute({3, 2, 0, 1}).to(at::kDouble).contiguous();
    const at::Tensor blanks = by_token[0].cumsum(2) - by_token[0];
    gains_ = (blanks + by_token[1]).slice(0, 0, -1) - blanks.slice(0, 1);
    forward_ = scan(gains_);
    end_ = forward_[-1].select(1, -1);
    total_ = end_ + blanks[-1].select(1, -1);
  }

  [[nodiscard]] at::Tensor losses() const { return -total_.to(at::kFloat); }

  /// The share of all paths that takes each step, in the shape of `steps`.
  [[nodiscard]] at::Tensor flows() const {
    const at::Tensor backward = scan(gains_.flip({0, 2})).flip({0, 2}) - end_.unsqueeze(1);
    const at::Tensor by_blank = forward_.slice(2, 0, -1) + backward.slice(2, 1);
    const at::Tensor by_token = forward_.slice(0, 0, -1) + gains_ + backward.slice(0, 1);
    const at::Tensor all = at::stack({at::constant_pad_nd(by_blank, {0, 1}, -HUGE_VAL),
                                      at::constant_pad_nd(by_token, {0, 0, 0, 0, 0, 1}, -HUGE_VAL)})
                               .exp_();
    return all.masked_fill_(all < kNegligibleFlow, 0).to(at::kFloat).permute({2, 3, 1, 0}).contiguous();
  }

 private:
  static at::Tensor scan(const at::Tensor& gains) {
    std::vector<at::Tensor> rows = {gains.new_zeros({gains.size(1), gains.size(2)})};
    for (int64_t u = 0; u < gains.size(0); ++u) rows.push_back((rows.back() + gains[u]).logcumsumexp(1));
    return at::stack(rows);
  }

  /// These two are [tokens, batch, frames + 1] and [tokens + 1, batch, frames + 1].
  at::Tensor gains_;
  at::Tensor forward_;
  at::Tensor end_;
  at::Tensor total_;
};

struct TransducerLoss : torch::autograd::Function<TransducerLoss> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(Context* context, const at::Tensor& encoded, const at::Tensor& predicted,
                            const at::Tensor& weight, const at::Tensor& bias,
                            const TransducerTargets& targets, bool training) {
    const at::ScalarType type = device::Autocast::matmul_dtype(weight.device());
    const JoinerOperands joiner(encoded, predicted, weight, bias, type);
    // The two classes that matter after each number of tokens, as [batch, tokens + 1, 2].
    const at::Tensor wanted = at::constant_pad_nd(targets.labels.unsqueeze(2), {1, 0, 0, 1});
    const at::Tensor steps = encoded.new_zeros({encoded.size(0), encoded.size(1) + 1, predicted.size(1), 2});
    steps.select(3, 1).fill_(-HUGE_VAL);
    for (const LatticeBlock& block : lattice_blocks(targets.frames, targets.counts, weight)) {
      const at::Tensor log_probs = joiner.logits(joiner.hidden(block)).log_softmax(2);
      block.cells_of(steps).copy_(
          log_probs.gather(2, block.tokens_of(wanted).expand({block.frames.size(), -1, -1})));
    }
    for (int64_t i = 0; i < encoded.size(0); ++i) {
      const at::Tensor past_the_end = steps[i].select(2, 1).slice(1, targets.counts[i]);
      past_the_end.fill_(-HUGE_VAL)[-1].zero_();
    }
    const LatticePaths paths(steps);
    if (training) {
      context->save_for_backward({encoded, predicted, weight, bias, wanted, paths.flows()});
      context->saved_data["frames"] = targets.frames;
      context->saved_data["counts"] = targets.counts;
      context->saved_data["type"] = type;
    }
    return paths.losses();
  }

  static Tensors backward(Context* context, const Tensors& grad_outputs) {
    const Tensors saved = context->get_saved_variables();
    const at::ScalarType type = context->saved_data["type"].toScalarType();
    const JoinerOperands joiner(saved[0], saved[1], saved[2], saved[3], type);
    const at::Tensor& wanted = saved[4];
    const at::Tensor flows = saved[5] * grad_outputs[0].view({-1, 1, 1, 1});
    const at::Tensor occupancy = saved[5].sum(3);
    const at::Tensor dencoded = at::zeros_like(joiner.encoded);
    const at::Tensor dpredicted = at::zeros_like(joiner.predicted);
    const at::Tensor dweight = dencoded.new_zeros(joiner.weight.sizes());
    const at::Tensor dbias = dencoded.new_zeros(joiner.bias.sizes());
    for (LatticeBlock block : lattice_blocks(context->saved_data["frames"].toIntVector(),
                                             context->saved_data["counts"].toIntVector(), saved[2])) {
      if (occupancy.is_cpu()) narrow_to_paths(block, occupancy);
      const at::Tensor hidden = joiner.hidden(block);
      const at::Tensor taken = block.cells_of(flows);
      const at::Tensor dlogits = joiner.logits(hidden).softmax(2).mul_(taken.sum(2, /*keepdim=*/true));
      const at::Tensor next = block.tokens_of(wanted).slice(1, 1).expand({block.frames.size(), -1, -1});
      dlogits.scatter_(2, next, dlogits.gather(2, next) - taken.slice(2, 1));
      dlogits.select(2, 0).sub_(taken.select(2, 0));
      const at::Tensor rows = dlogits.flatten(0, 1).to(type);
      dbias.add_(dlogits.flatten(0, 1).sum(0));
      if (!cpu::add_transposed_product(dweight, rows, hidden.flatten(0, 1))) {
        dweight.add_(rows.t().mm(hidden.flatten(0, 1).to(type)));
      }
      const at::Tensor dsum =
          at::tanh_backward(ops::linear(rows, joiner.weight.t(), {}).to(at::kFloat).view_as(hidden), hidden);
      block.frames_of(dencoded).copy_(dsum.sum(1));
      block.tokens_of(dpredicted).add_(dsum.sum(0));
    }
    const int64_t classes = saved[2].size(0);
    return {dencoded, dpredicted, dweight.slice(0, 0, classes), dbias.slice(0, 0, classes), {}, {}};
  }
};

}  // namespace

at::Tensor transducer_loss(const at::Tensor& encoded, const at::Tensor& predicted, const at::Tensor& weight,
                           const at::Tensor& bias, const TransducerTargets& targets) {
  TORCH_CHECK(predicted.size(1) == targets.labels.size(1) + 1,
              "the predictor needs one row more than the labels");
  record_reads(encoded, predicted, weight, bias);
  return TransducerLoss::apply(encoded.to(at::kFloat).contiguous(), predicted.to(at::kFloat).contiguous(),
                               weight, bias, targets, at::GradMode::is_enabled());
}

}  // namespace dtrain::ops
