#include <ATen/ATen.h>

#include <cmath>

#include "array_task.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

struct RegressionLoss {
  std::string name = "mse";
  double delta = 1;

  void declare(config::Keys& keys) {
    keys.add("loss.name", name, "the loss that regress minimises")
        .one_of({"mse", "mae", "huber"})
        .exclusive();
    keys.add("loss.delta", delta, "the error at which the Huber loss turns from squared to absolute")
        .positive();
  }
};

/// The task `regress`. A sample's loss is the mean over the values of its target.
class Regress final : public ArrayTask {
 public:
  explicit Regress(const TaskSetup& setup)
      : ArrayTask(setup, product(setup.data.target().layout.shape)),
        loss_(setup.own.get<RegressionLoss>()),
        values_(product(data().target().layout.shape)),
        targets_(data().target().targets()),
        augment_(setup.augment),
        mean_(for_each_value(data().target().mean, 0)),
        deviation_(for_each_value(data().target().deviation, 1)) {}

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return {.sum = summed_loss(forward(batch, dropout), batch.tensors.back())};
  }

  [[nodiscard]] size_t most_sums() const override { return 1 + (kSumsEach * targets_); }

  Sums evaluate(const Batch& batch) override {
    const at::Tensor outputs = forward(batch).to(at::kDouble);
    const at::Tensor standard = batch.tensors.back().to(at::kDouble);
    const at::Tensor deviation = deviation_.to(outputs.device());
    const at::Tensor errors = ((outputs - standard) * deviation).reshape({-1, targets_});
    if (batch.results != nullptr) add_results(batch, outputs.cpu(), standard.cpu());
    // Each target is taken from its own mean, or its variance would be lost in rounding.
    const at::Tensor mean = mean_.view({-1, targets_});
    const at::Tensor offset = (mean - mean.mean(0)).flatten().to(outputs.device());
    const at::Tensor expected = ((standard * deviation) + offset).reshape({-1, targets_});
    const at::Tensor each = at::stack(
        {errors.abs().sum(0), errors.square().sum(0), expected.sum(0), expected.square().sum(0)}, 1);
    return to_vector<double>(at::cat({summed_loss(outputs, standard).view(1), each.flatten()}));
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t samples) const override {
    const int64_t values_each = samples * (values_ / targets_);
    const auto n = static_cast<double>(values_each);
    Json each = Json::array();
    double absolute = 0;
    double squared = 0;
    std::vector<double> explained;
    for (int64_t t = 0; t < targets_; ++t) {
      const auto mean_of = [&](Sum sum) { return sums[1 + (t * kSumsEach) + sum] / n; };
      const double mae = mean_of(kAbsolute);
      const double rmse = std::sqrt(mean_of(kSquared));
      // R² is undefined for a target that is constant apart from rounding errors.
      const double variance = mean_of(kValueSquared) - (mean_of(kValue) * mean_of(kValue));
      const bool varies = variance > 1e-14 * mean_of(kValueSquared);
      if (varies) explained.push_back(1 - (mean_of(kSquared) / variance));
      each.push_back({{"mae", mae}, {"rmse", rmse}, {"r2", varies ? explained.back() : NAN}});
      absolute += mae / static_cast<double>(targets_);
      squared += rmse * rmse / static_cast<double>(targets_);
    }
    return {{"loss", sums[0] / static_cast<double>(samples)},
            {"mae", absolute},
            {"rmse", std::sqrt(squared)},
            {"r2", std::accumulate(explained.begin(), explained.end(), 0.0) /
                       static_cast<double>(explained.size())},
            {"targets", each}};
  }

  Answers predict(const Batch& batch) override {
    const at::Tensor normalised = forward(batch).cpu();
    std::vector<int64_t> shape = data().target().layout.shape;
    shape.insert(shape.begin(), batch.samples);
    // Undo the normalisation in double, since a float cannot hold a small spread around a large mean.
    const at::Tensor outputs = data().target().mean.empty() ? normalised : (normalised * deviation_) + mean_;
    return {.lines = std::vector<std::string>(batch.samples),
            .tensors = {{"output", outputs.reshape(shape)}}};
  }

 private:
  /// The sums that `evaluate` returns for each target, after the loss. They are in the data's units.
  enum Sum : uint8_t { kAbsolute, kSquared, kValue, kValueSquared, kSumsEach };

  /// Fills `Batch::results`, in the data's units. A large target, such as an image, gets only its errors.
  void add_results(const Batch& batch, const at::Tensor& outputs, const at::Tensor& standard) const {
    const auto in_units = [&](const at::Tensor& row) {
      const Json values = to_vector<double>((row * deviation_) + mean_);
      return values_ == 1 ? values.front() : values;
    };
    for (int64_t i = 0; i < batch.samples; ++i) {
      Json& result = batch.results->emplace_back(Json::object());
      if (targets_ == values_) {
        result = {{"reference", in_units(standard[i])}, {"output", in_units(outputs[i])}};
      }
      const at::Tensor errors = (outputs[i] - standard[i]) * deviation_;
      result["mae"] = errors.abs().mean().item<double>();
      result["rmse"] = errors.square().mean().sqrt().item<double>();
    }
  }

  [[nodiscard]] at::Tensor for_each_value(std::vector<double> statistics, double otherwise) const {
    if (statistics.empty()) statistics.push_back(otherwise);
    return at::tensor(statistics).repeat({ceil_div(values_, std::ssize(statistics))}).slice(0, 0, values_);
  }

  [[nodiscard]] at::Tensor summed_loss(const at::Tensor& outputs, const at::Tensor& expected) const {
    constexpr int64_t kSum = at::Reduction::Sum;
    if (loss_.name == "mae") return at::l1_loss(outputs, expected, kSum) / values_;
    if (loss_.name == "huber") return at::huber_loss(outputs, expected, kSum, loss_.delta) / values_;
    return at::mse_loss(outputs, expected, kSum) / values_;
  }

  [[nodiscard]] at::Tensor read_targets(const Samples& samples, const Collation& how) const override {
    at::Tensor targets = how.empty({samples.size(), values_}, at::kFloat);
    const FieldSpec& target = data().target();
    const bool augments = how.epoch && augment_.changes_images() && has_same_pixels(data().input(), target);
    const std::span<float> out(targets.data_ptr<float>(), targets.numel());
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Sample sample = samples[i];
      Value value = sample.read(kTarget);
      // The input was augmented with this same key.
      if (augments) augment_array(value, target, augment_, how.epoch->with(sample.position));
      target.standardize(value, out.subspan(i * values_, values_));
    }
    return targets;
  }

  /// Refuses the right number of values on the wrong axes, because such a model would learn nonsense.
  [[nodiscard]] std::optional<std::string> shape_mismatch(std::span<const int64_t> shape) const override {
    const std::vector<int64_t>& expected = data().target().layout.shape;
    const FieldLayout given{.shape = {shape.begin(), shape.end()}};
    if (given.is_compatible_with({.shape = expected}, /*is_input=*/false) ||
        given.is_compatible_with({.shape = {values_}}, /*is_input=*/false)) {
      return std::nullopt;
    }
    return fmt::format("the target's shape, {}", shape_text(expected));
  }

  RegressionLoss loss_;
  int64_t values_;
  int64_t targets_;
  loader::AugmentConfig augment_;
  at::Tensor mean_;
  at::Tensor deviation_;
};

}  // namespace

TaskKind regress_task() {
  return {.name = "regress",
          .input = Role::array,
          .target = Role::array,
          .models = {"mlp"},
          .metrics = {{"loss", false}, {"mae", false}, {"rmse", false}, {"r2", true}},
          .make = make_task<Regress>,
          .keys = {config::keys_of<RegressionLoss>},
          .adapt = take_any_input_for_user_model,
          .takes_array_models = true,
          .normalizes_inputs = true,
          .normalizes_targets = true,
          .augments_target = true,
          .first_loss_varies = true};
}

}  // namespace dtrain::tasks
