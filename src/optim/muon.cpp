// Muon (Jordan et al. 2024), as in torch.optim.Muon: Nesterov momentum whose step for each matrix is
// orthogonalised. All other weights take AdamW.
#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/core/patterns.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/graph.hpp"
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

/// Brings a matrix's singular values near 1, by five Newton-Schulz steps with Jordan's coefficients.
at::Tensor orthogonalized(const at::Tensor& matrix) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  at::Tensor x = (is_tall ? matrix.t() : matrix).to(at::kBFloat16);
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
        peers_(setup.peers),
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

    const NamedTensors views = weights_.views_of(weights_.flat());
    for (size_t i = 0; i < views.size(); ++i) {
      const Weight weight{.index = i,
                          .values = views[i].second,
                          .first_moment = at::zeros_like(views[i].second),
                          .lr_factor = groups[i].lr_factor,
                          .weight_decay = groups[i].weight_decay};
      if (takes_adamw(weights_.tensors()[i].second)) {
        Weight& added = adamw_groups_[{weight.lr_factor, weight.weight_decay}].emplace_back(weight);
        added.second_moment = at::zeros_like(weight.values);
      } else {
        matrices_.push_back(
            {.weight = weight, .shape_factor = shape_factor(weight.values, own.matches_adamw())});
      }
    }
    divide_matrices();
  }

  ops::UpdateOutcome update(const ops::UpdateArguments& arguments) override {
    const auto [outcome, divisor] = ops::aten::measure_gradient(arguments, clip_);
    const at::Tensor skip = outcome.applied.logical_not();
    const NamedTensors gradients =
        weights_.views_of(arguments.gradient_sum.div_(divisor).masked_fill_(skip, 0));
    steps_.add_(outcome.applied);
    step_adamw(gradients, arguments.lr, skip.to(at::kFloat));
    if (!matrices_.empty()) {
      const at::Tensor applied = outcome.applied.to(at::kFloat);
      find_directions(gradients, applied * (1 - momentum_));
      step_matrices(arguments.lr * applied);
    }
    if (average_.values.defined()) ops::aten::update_average(average_, weights_.flat(), outcome.applied);
    arguments.gradient_sum.zero_();
    return outcome;
  }

  [[nodiscard]] std::string describe() const override {
    std::vector<std::string> others;
    int64_t vectors = 0;
    for (const auto& [settings, group] : adamw_groups_) {
      for (const Weight& weight : group) {
        if (is_matrix(weight.values)) others.push_back(name_of(weight));
        vectors += is_matrix(weight.values) ? 0 : 1;
      }
    }
    return fmt::format("Muon on {} {}; AdamW on {}{}{}", with_commas(std::ssize(matrices_)),
                       matrices_.size() == 1 ? "matrix" : "matrices", pluralize(vectors, "vector"),
                       others.empty() ? "" : " and on ", join_abbreviated(others));
  }

  [[nodiscard]] NamedTensors state_dict() const override {
    NamedTensors tensors = {{"step", steps_}};
    for (const Matrix& matrix : matrices_) {
      tensors.emplace_back("momentum_buffer/" + name_of(matrix.weight), matrix.weight.first_moment);
    }
    for (const auto& [settings, group] : adamw_groups_) {
      for (const Weight& weight : group) {
        tensors.emplace_back("exp_avg/" + name_of(weight), weight.first_moment);
        tensors.emplace_back("exp_avg_sq/" + name_of(weight), weight.second_moment);
      }
    }
    return in_group("optimizer", tensors);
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
    at::Tensor values;
    at::Tensor first_moment;
    /// Only AdamW has a second moment.
    at::Tensor second_moment;
    double lr_factor = 1;
    double weight_decay = 0;
  };

  struct Matrix {
    Weight weight;
    double shape_factor = 1;
    /// The rank that orthogonalises this matrix's step, and that step's part of `directions_`.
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

  /// Gives each matrix, from the costliest down, to the rank that has the least work so far.
  void divide_matrices() {
    std::multimap<double, Matrix*, std::greater<>> by_cost;
    int64_t size = 0;
    for (Matrix& matrix : matrices_) {
      const auto [rows, columns] = rows_and_columns(matrix.weight.values);
      const double shorter = std::min(rows, columns);
      by_cost.emplace(shorter * ((2 * rows * columns) + (shorter * shorter)), &matrix);
      size += matrix.weight.values.numel();
    }
    directions_ = at::zeros({size}, weights_.flat().options().dtype(at::kBFloat16));
    std::vector<double> work(peers_.size);
    for (const auto& [cost, matrix] : by_cost) {
      const at::Tensor& values = matrix->weight.values;
      matrix->owner = std::ranges::min_element(work) - work.begin();
      work[matrix->owner] += cost;
      size -= values.numel();
      matrix->direction = directions_.narrow(0, size, values.numel()).view(values.sizes());
    }
  }

  void step_adamw(const NamedTensors& gradients, const at::Tensor& lr, const at::Tensor& skip) const {
    for (const auto& [settings, group] : adamw_groups_) {
      const auto [lr_factor, weight_decay] = settings;
      const auto all = [&](at::Tensor Weight::* field) {
        return c10::fmap(group, [&](const Weight& weight) { return weight.*field; });
      };
      at::_fused_adamw_(
          all(&Weight::values),
          c10::fmap(group, [&](const Weight& weight) { return gradients[weight.index].second; }),
          all(&Weight::first_moment), all(&Weight::second_moment), {}, std::vector(group.size(), steps_),
          lr * lr_factor, momentum_, adam_.beta2, weight_decay, adam_.epsilon, /*amsgrad=*/false,
          /*maximize=*/false, /*grad_scale=*/std::nullopt, skip);
    }
  }

  /// Each rank fills in its own matrices' directions. All others add zeros to those, so the sum is exact, and
  /// the result does not depend on the number of ranks.
  void find_directions(const NamedTensors& gradients, const at::Tensor& weight_of_gradient) {
    directions_.zero_();
    for (const Matrix& matrix : matrices_) {
      const at::Tensor& gradient = gradients[matrix.weight.index].second;
      const at::Tensor& buffer = matrix.weight.first_moment.lerp_(gradient, weight_of_gradient);
      if (matrix.owner != peers_.rank) continue;
      const at::Tensor ahead = gradient.lerp_(buffer, momentum_).flatten(1);
      matrix.direction.flatten(1).add_(orthogonalized(ahead));
    }
    if (peers_.size > 1) device::outside_graph([this] { peers_.all_reduce(directions_); });
  }

  void step_matrices(const at::Tensor& lr) const {
    for (const Matrix& matrix : matrices_) {
      const Weight& weight = matrix.weight;
      if (weight.weight_decay > 0) {
        weight.values.addcmul_(weight.values, lr, -weight.lr_factor * weight.weight_decay);
      }
      weight.values.addcmul_(matrix.direction, lr, -weight.lr_factor * matrix.shape_factor);
    }
  }

  const Arena& weights_;
  ops::MovingAverage average_;
  Peers peers_;
  AdamConfig adam_;
  double momentum_;
  double clip_;
  at::Tensor steps_;
  std::vector<Matrix> matrices_;
  /// The weights that take AdamW, by their factor of the learning rate and their weight decay.
  std::map<std::pair<double, double>, std::vector<Weight>> adamw_groups_;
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
  return {.name = "muon",
          .make = make,
          .keys = {config::keys_of<AdamConfig>, config::keys_of<MuonConfig>},
          .for_large_batch = muon_for};
}

}  // namespace dtrain::optim
