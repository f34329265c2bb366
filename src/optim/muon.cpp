// Muon (Jordan et al. 2024), as in torch.optim.Muon: Nesterov momentum whose step for each matrix is
// orthogonalised. All other weights take AdamW.
#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/core/patterns.hpp"
#include "dtrain/core/units.hpp"
#include "optim/adam_config.hpp"
#include "optim/built_in.hpp"

namespace dtrain::optim {
namespace {

struct MuonConfig {
  std::string adjust_lr = "original";
  std::optional<double> adamw_lr;
  std::vector<std::string> adamw_layers;

  [[nodiscard]] bool matches_adamw() const { return adjust_lr != "original"; }

  void declare(config::Keys& keys) {
    keys.add("optim.adjust_lr", adjust_lr,
             "how Muon scales a matrix's step by its shape, as PyTorch's adjust_lr_fn; with match_rms_adamw, "
             "optim.lr is on AdamW's scale")
        .one_of({"original", "match_rms_adamw"});
    keys.add("optim.adamw_lr", adamw_lr, "auto",
             "under Muon, the learning rate of the weights that take AdamW; auto is a tenth of optim.lr, or "
             "all of it with match_rms_adamw")
        .at_least(0);
    keys.add_list(
        "optim.adamw_layers", adamw_layers,
        "under Muon, name patterns of more matrices that take AdamW, as embeddings and output layers do");
  }
};

/// Returns a × b × `times` + `plus` × `base`, rounded once to bf16. Few CPUs multiply bf16 fast, so there the
/// same numbers are multiplied as fp32.
at::Tensor add_product(const at::Tensor& base, double plus, const at::Tensor& a, const at::Tensor& b,
                       double times) {
  if (!a.is_cpu()) return base.defined() ? at::addmm(base, a, b, plus, times) : at::mm(a, b);
  const at::Tensor left = a.to(at::kFloat);
  const at::Tensor right = b.to(at::kFloat);
  return (base.defined() ? base.to(at::kFloat).addmm_(left, right, plus, times) : at::mm(left, right))
      .to(at::kBFloat16);
}

/// Brings a matrix's singular values near 1, by five Newton-Schulz steps with Jordan's coefficients. It
/// overwrites `matrix`, which is bf16.
at::Tensor orthogonalized(const at::Tensor& matrix) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  at::Tensor x = is_tall ? matrix.t() : matrix;
  x.div_(x.norm().clamp_min(1e-7));
  for (int step = 0; step < 5; ++step) {
    const at::Tensor gram = add_product({}, 0, x, x.t(), 1);
    x = add_product(x, 3.4445, add_product(gram, -4.7750, gram, gram, 2.0315), x, 1);
  }
  return is_tall ? x.t() : x;
}

class Muon final : public Optimizer {
 public:
  explicit Muon(const OptimizerSetup& setup)
      : Optimizer(setup),
        weights_(setup.weights),
        average_(setup.average),
        adam_(setup.config.own.get<AdamConfig>()),
        momentum_(setup.config.momentum),
        clip_(setup.config.clip),
        steps_(at::zeros({}, weights_.flat().options())) {
    const auto own = setup.config.own.get<MuonConfig>();
    check_patterns("optim.adamw_layers", own.adamw_layers, names_of(weights_.tensors()));
    std::set<const void*> for_adamw;
    for (const at::Tensor& tensor : setup.outer_weights) for_adamw.insert(tensor.unsafeGetTensorImpl());
    for (const auto& [name, tensor] : weights_.tensors()) {
      if (!is_matrix(tensor) || matches_any_pattern(own.adamw_layers, name)) {
        for_adamw.insert(tensor.unsafeGetTensorImpl());
      }
    }
    const auto takes_adamw = [&](const at::Tensor& tensor) {
      return for_adamw.contains(tensor.unsafeGetTensorImpl());
    };
    double adamw_factor = own.matches_adamw() ? 1 : 0.1;
    if (own.adamw_lr && setup.config.lr > 0) adamw_factor = *own.adamw_lr / setup.config.lr;
    const std::vector<ops::UpdateGroup> groups =
        setup.group_of_each([&](const at::Tensor& tensor) { return takes_adamw(tensor) ? adamw_factor : 1; });

    for (size_t i = 0; i < groups.size(); ++i) {
      const at::Tensor& tensor = weights_.tensors()[i].second;
      const Range range = groups[i].ranges.front();
      const Weight weight{.index = i,
                          .range = range,
                          .first_moment = at::zeros({share_.partition.local(range).size()}, steps_.options()),
                          .lr_factor = groups[i].lr_factor,
                          .weight_decay = groups[i].weight_decay};
      if (takes_adamw(tensor)) {
        Weight& added = adamw_groups_[{weight.lr_factor, weight.weight_decay}].emplace_back(weight);
        added.second_moment = at::zeros_like(weight.first_moment);
      } else {
        matrices_.push_back({.weight = weight, .shape_factor = shape_factor(tensor, own.matches_adamw())});
      }
    }
    if (!matrices_.empty()) divide_matrices();
  }

  ops::UpdateOutcome update(const ops::UpdateArguments& arguments) override {
    const at::Tensor& gradient = arguments.gradient_sum;
    const auto [outcome, divisor] = ops::aten::measure_gradient(arguments, clip_, share_);
    const at::Tensor skip = outcome.applied.logical_not();
    for (const at::Tensor& piece : share_.in_flat(gradient)) piece.div_(divisor).masked_fill_(skip, 0);
    steps_.add_(outcome.applied);
    step_adamw(gradient, arguments.lr, skip.to(at::kFloat));
    if (!matrices_.empty()) {
      const at::Tensor applied = outcome.applied.to(at::kFloat);
      advance_momentum(gradient, applied * (1 - momentum_));
      orthogonalize_steps();
      step_matrices(arguments.lr * applied);
    }
    if (average_.values.defined()) {
      ops::aten::update_average(average_, weights_.flat(), outcome.applied, share_);
    }
    gradient.zero_();
    return outcome;
  }

  [[nodiscard]] std::string describe() const override {
    std::vector<std::string> others;
    int64_t vectors = 0;
    for (const auto& [settings, group] : adamw_groups_) {
      for (const Weight& weight : group) {
        if (is_matrix(tensor_of(weight))) others.push_back(name_of(weight));
        vectors += is_matrix(tensor_of(weight)) ? 0 : 1;
      }
    }
    return fmt::format("Muon on {} {}; AdamW on {}{}{}", with_commas(std::ssize(matrices_)),
                       matrices_.size() == 1 ? "matrix" : "matrices", pluralize(vectors, "vector"),
                       others.empty() ? "" : " and on ", join_abbreviated(others));
  }

  [[nodiscard]] device::StateDict state_dict() const override {
    device::StateDict state = {{.path = "optimizer/step", .whole = steps_}};
    const auto add = [&](const std::string& group, const Weight& weight, const at::Tensor& own) {
      state.push_back(weights_.state_of(weight.index, "optimizer/" + group + "/" + name_of(weight), own));
    };
    for (const Matrix& matrix : matrices_) add("momentum_buffer", matrix.weight, matrix.weight.first_moment);
    for (const auto& [settings, group] : adamw_groups_) {
      for (const Weight& weight : group) {
        add("exp_avg", weight, weight.first_moment);
        add("exp_avg_sq", weight, weight.second_moment);
      }
    }
    return state;
  }

  /// If optim.adamw_layers has moved a weight to the other rule, all start afresh, since they share the count
  /// of steps that Adam's bias correction needs.
  void load_state_dict(const device::SavedState& saved) override {
    for (const Matrix& matrix : matrices_) {
      if (saved.has("optimizer/exp_avg/" + name_of(matrix.weight))) return;
    }
    for (const auto& [settings, group] : adamw_groups_) {
      for (const Weight& weight : group) {
        if (saved.has("optimizer/momentum_buffer/" + name_of(weight))) return;
      }
    }
    Optimizer::load_state_dict(saved);
  }

 private:
  struct Weight {
    /// The weight's place among the arena's tensors.
    size_t index = 0;
    Range range;
    /// This rank's pieces of the moments, end to end. Only AdamW has a second moment.
    at::Tensor first_moment;
    at::Tensor second_moment;
    double lr_factor = 1;
    double weight_decay = 0;
  };

  struct Matrix {
    Weight weight;
    double shape_factor = 1;
    /// The rank that orthogonalises this matrix's step, and all of that step, as a view of `directions_`.
    int64_t owner = 0;
    at::Tensor direction;
  };

  /// A filter counts as a matrix with a row for each output channel.
  static std::pair<double, double> rows_and_columns(const at::Tensor& weight) {
    const int64_t columns = weight.numel() / weight.size(0);
    return {static_cast<double>(weight.size(0)), static_cast<double>(columns)};
  }

  static double shape_factor(const at::Tensor& weight, bool matches_adamw) {
    const auto [rows, columns] = rows_and_columns(weight);
    return matches_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                         : std::sqrt(std::max(rows / columns, 1.0));
  }

  [[nodiscard]] const std::string& name_of(const Weight& weight) const {
    return weights_.tensors()[weight.index].first;
  }

  [[nodiscard]] const at::Tensor& tensor_of(const Weight& weight) const {
    return weights_.tensors()[weight.index].second;
  }

  /// Calls `work(flat, own)` for each of this rank's pieces of a weight, with its range in the arena and in
  /// the weight's moments.
  void for_each_piece(const Weight& weight, const std::function<void(Range, Range)>& work) const {
    const int64_t first = share_.partition.local(weight.range).begin;
    for (const auto& [flat, local] : share_.partition.own(weight.range)) work(flat, local.moved_by(-first));
  }

  /// Gives each matrix, from the costliest down, to the rank that has the least work so far.
  void divide_matrices() {
    directions_ = at::zeros_like(weights_.flat(), at::kBFloat16);
    const NamedTensors views = weights_.views_of(directions_);
    std::multimap<double, Matrix*, std::greater<>> by_cost;
    for (Matrix& matrix : matrices_) {
      const auto [rows, columns] = rows_and_columns(tensor_of(matrix.weight));
      const double shorter = std::min(rows, columns);
      by_cost.emplace(shorter * ((2 * rows * columns) + (shorter * shorter)), &matrix);
      matrix.direction = views[matrix.weight.index].second;
    }
    std::vector<double> work(share_.peers.size);
    for (const auto& [cost, matrix] : by_cost) {
      matrix->owner = std::ranges::min_element(work) - work.begin();
      work[matrix->owner] += cost;
    }
  }

  void step_adamw(const at::Tensor& gradient, const at::Tensor& lr, const at::Tensor& skip) const {
    for (const auto& [settings, group] : adamw_groups_) {
      std::vector<at::Tensor> values;
      std::vector<at::Tensor> gradients;
      std::vector<at::Tensor> first;
      std::vector<at::Tensor> second;
      for (const Weight& weight : group) {
        for_each_piece(weight, [&](Range flat, Range own) {
          values.push_back(part_of(weights_.flat(), flat));
          gradients.push_back(part_of(gradient, flat));
          first.push_back(part_of(weight.first_moment, own));
          second.push_back(part_of(weight.second_moment, own));
        });
      }
      if (values.empty()) continue;
      const auto [lr_factor, weight_decay] = settings;
      at::_fused_adamw_(values, gradients, first, second, {}, std::vector(values.size(), steps_),
                        lr * lr_factor, momentum_, adam_.beta2, weight_decay, adam_.epsilon,
                        /*amsgrad=*/false,
                        /*maximize=*/false, /*grad_scale=*/std::nullopt, skip);
    }
  }

  /// Updates this rank's share of the momentum, and puts its share of each Nesterov step in `directions_`.
  void advance_momentum(const at::Tensor& gradient, const at::Tensor& weight_of_gradient) const {
    directions_.zero_();
    for (const Matrix& matrix : matrices_) {
      for_each_piece(matrix.weight, [&](Range flat, Range own) {
        const at::Tensor ahead = part_of(gradient, flat);
        ops::in_whole_blocks(ahead, part_of(matrix.weight.first_moment, own),
                             [&](const auto& to, const auto& buffer) {
                               to.lerp_(buffer.lerp_(to, weight_of_gradient), momentum_);
                             });
        part_of(directions_, flat).copy_(ahead);
      });
    }
  }

  /// Each rank orthogonalises its own matrices' steps. All others add zeros to those, so the sum is exact,
  /// and the result does not depend on the number of ranks.
  void orthogonalize_steps() const {
    const Range all{.begin = matrices_.front().weight.range.begin, .end = matrices_.back().weight.range.end};
    share_.gather(directions_, all);
    for (const Matrix& matrix : matrices_) {
      const at::Tensor& direction = matrix.direction;
      if (matrix.owner != share_.peers.rank) {
        direction.zero_();
        continue;
      }
      const at::Tensor step = orthogonalized(direction.flatten(1));
      // Added to zeros, a negative zero loses its sign on one rank as it does in the sum over several.
      direction.zero_().add_(step.reshape(direction.sizes()));
    }
    share_.sum_for_owners(directions_, all);
  }

  void step_matrices(const at::Tensor& lr) const {
    for (const Matrix& matrix : matrices_) {
      const Weight& weight = matrix.weight;
      for_each_piece(weight, [&](Range flat, Range /*own*/) {
        ops::in_whole_blocks(part_of(weights_.flat(), flat), part_of(directions_, flat),
                             [&](const auto& values, const auto& direction) {
                               if (weight.weight_decay > 0) {
                                 values.addcmul_(values, lr, -weight.lr_factor * weight.weight_decay);
                               }
                               values.addcmul_(direction, lr, -weight.lr_factor * matrix.shape_factor);
                             });
      });
    }
  }

  const Arena& weights_;
  const ops::Share& share_ = weights_.share();
  ops::MovingAverage average_;
  AdamConfig adam_;
  double momentum_;
  double clip_;
  at::Tensor steps_;
  std::vector<Matrix> matrices_;
  /// The weights that take AdamW, by their factor of the learning rate and their weight decay.
  std::map<std::pair<double, double>, std::vector<Weight>> adamw_groups_;
  /// The matrices' steps in bf16, laid out like the arena.
  at::Tensor directions_;
};

/// On AdamW's scale, Muon did best in trials at about twice AdamW's learning rate. SGD's rate says nothing of
/// Muon's, but its weight decay carries over as the share by which a weight shrinks in a step.
std::optional<LargeBatchSettings> muon_for(const LargeBatch& batch) {
  constexpr double kMostDecay = 0.3;
  LargeBatchSettings settings{.peak_lr = 2 * batch.peak_lr,
                              .keys = {{.key = "optim.adjust_lr", .value = "match_rms_adamw"}}};
  if (!batch.is_like_sgd) return settings;
  settings.peak_lr = 0.3 / std::sqrt(static_cast<double>(batch.steps));
  const double shrinking = batch.peak_lr * batch.weight_decay / (1 - batch.momentum);
  settings.keys.push_back(
      {.key = "optim.weight_decay",
       .value = fmt::format("{:.2g}", std::min(shrinking / settings.peak_lr, kMostDecay))});
  return settings;
}

}  // namespace

OptimizerKind muon_optimizer() {
  const auto make = [](const OptimizerSetup& setup) -> std::unique_ptr<Optimizer> {
    return std::make_unique<Muon>(setup);
  };
  // The scratch is every weight's step in bf16, and about five fp32 matrices while one is orthogonalised.
  const auto bytes = [](const WeightCounts& weights) {
    return OptimizerBytes{.state = (8 * weights.all) - (4 * weights.in_hidden_matrices),
                          .unsharded_scratch = (2 * weights.all) + (20 * weights.largest_hidden_matrix)};
  };
  return {.name = "muon",
          .make = make,
          .bytes = bytes,
          .keys = {config::keys_of<AdamConfig>, config::keys_of<MuonConfig>},
          .for_large_batch = muon_for};
}

}  // namespace dtrain::optim
