#pragma once

#include "dtrain/config/own_settings.hpp"
#include "dtrain/device/stateful.hpp"
#include "dtrain/ops/update.hpp"
#include "dtrain/optim/arena.hpp"

namespace dtrain::optim {

/// Parameters that have a learning rate or a weight decay of their own, as one entry of optim.groups.
struct ParameterGroup {
  std::vector<std::string> patterns;
  /// Replaces optim.lr for these parameters, and is scaled and scheduled in the same way.
  std::optional<double> lr;
  std::optional<double> weight_decay;
};

/// Parses text such as "conv1 layer* lr=0.001, fc weight_decay=0". Throws InputError if it is malformed.
std::vector<ParameterGroup> parse_groups(std::string_view text);
std::string format_groups(const std::vector<ParameterGroup>& groups);

struct OptimConfig {
  std::string name = "adamw";
  double lr = 0.001;
  double momentum = 0.9;
  double weight_decay = 0;
  bool decay_all = true;
  double clip = 0;
  double ema = 0;
  std::vector<ParameterGroup> groups;
  /// Whether each rank keeps only its share of the optimizer's state. Unset stands for auto.
  std::optional<bool> shard;
  config::OwnSettings own;

  void declare(config::Keys& keys);
  /// Whether a launch on `ranks` ranks shards the state of this many trained parameters.
  [[nodiscard]] bool is_sharded(int64_t parameters, int64_t ranks) const {
    return ranks > 1 && shard.value_or(parameters >= 10'000'000);
  }
};

/// What an optimizer is made from. The arena must outlive the optimizer.
struct OptimizerSetup {
  const OptimConfig& config;
  const Arena& weights;
  /// The moving average of the weights. If its `values` are defined, each update must also update it.
  ops::MovingAverage average;
  /// The model's embedding tables and output layers.
  std::vector<at::Tensor> outer_weights;

  /// The ranges of the arena that share a learning rate and a weight decay. Throws InputError if a pattern of
  /// optim.groups matches no weight.
  [[nodiscard]] std::vector<ops::UpdateGroup> groups() const;
  /// Returns one group for each tensor of the arena. `lr_factor` is for those that optim.groups gives no
  /// rate.
  [[nodiscard]] std::vector<ops::UpdateGroup> group_of_each(
      const std::function<double(const at::Tensor&)>& lr_factor) const;
};

/// Updates this rank's share of an arena's weights. An update only queues work on the device, so a CUDA graph
/// can replay it.
class Optimizer : public device::Stateful {
 public:
  explicit Optimizer(const OptimizerSetup& setup) : name_(setup.config.name) {}

  virtual ops::UpdateOutcome update(const ops::UpdateArguments& arguments) = 0;
  /// A line for the banner, if the optimizer treats some weights differently from others.
  [[nodiscard]] virtual std::string describe() const { return {}; }
  /// Forgets all steps so far, by zeroing the state.
  void restart() {
    for (const device::StateTensor& state : state_dict()) {
      for (const at::Tensor& values : state.local()) values.zero_();
    }
  }
  /// Keeps the fresh state if another kind of optimizer wrote the checkpoint.
  void load_state_dict(const device::SavedState& saved) override {
    if (saved.optimizer == name_) saved.read_into(state_dict());
  }

 private:
  std::string name_;
};

/// A recipe at a global batch that is too large for its own optimizer.
struct LargeBatch {
  /// The recipe's peak learning rate at this batch, and whether its optimizer is like SGD.
  double peak_lr = 0;
  bool is_like_sgd = false;
  /// The steps of a whole run at this batch.
  int64_t steps = 0;
  double weight_decay = 0;
  double momentum = 0;
};

/// How to try an optimizer on a LargeBatch: its peak learning rate there, and any other keys.
struct LargeBatchSettings {
  double peak_lr = 0;
  config::Settings keys;
};

/// The numbers of a model's trained weights. A hidden matrix is one that is no embedding or output layer.
struct WeightCounts {
  int64_t all = 0;
  int64_t in_hidden_matrices = 0;
  int64_t largest_hidden_matrix = 0;
};

/// The memory that an optimizer needs. Sharding divides `state`, which checkpoints hold, and `scratch`.
struct OptimizerBytes {
  int64_t state = 0;
  int64_t scratch = 0;
  int64_t unsharded_scratch = 0;
};

struct OptimizerKind {
  std::string name;
  std::unique_ptr<Optimizer> (*make)(const OptimizerSetup&);
  /// For `dtrain plan`.
  OptimizerBytes (*bytes)(const WeightCounts&);
  /// The config keys that belong to this optimizer.
  std::vector<config::KeyGroup> keys;
  /// Whether a step is proportional to the gradient, as in SGD. The learning rate then scales linearly with
  /// the batch by default, and otherwise with its square root.
  bool is_like_sgd = false;
  /// For `dtrain probe`: returns a first guess at settings, or nothing if this optimizer is no remedy for the
  /// recipe's. It may be null.
  std::optional<LargeBatchSettings> (*for_large_batch)(const LargeBatch&) = nullptr;
};

std::span<const OptimizerKind> optimizer_kinds();
/// Throws InputError if no optimizer has this name.
const OptimizerKind& optimizer_kind(const std::string& name);
std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup);

}  // namespace dtrain::optim
