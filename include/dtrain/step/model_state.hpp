#pragma once

#include <torch/nn/module.h>

#include "dtrain/comm/slices.hpp"
#include "dtrain/optim/optimizer.hpp"

namespace dtrain::step {

/// The part of a tensor's name that names its module, with the last dot.
inline std::string_view module_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

/// How the ranks sum a model's gradients, and share its update.
struct Distribution {
  ops::Peers peers;
  /// Whether results must have the same bits on any number of ranks, sharded or not.
  bool is_exact = false;
  /// The minimum size of a gradient slice. If it is unset, the gradients are summed in one piece.
  std::optional<int64_t> slice_floats;
};

/// A model's tensors on the device, sorted by what a step does to them. Every lane begins from the same
/// buffers, so that no result depends on which rank runs it.
class ModelState final : public device::Stateful {
 public:
  /// Moves the tensors of the model, which must outlive this object, to the device. Those that match a
  /// pattern in `frozen` are not trained. Throws InputError if all match, or if a pattern matches nothing.
  ModelState(torch::nn::Module& model, const std::vector<std::string>& frozen,
             const optim::OptimConfig& optim, const Distribution& distribution, c10::Device device);

  /// Returns the parameters that the constructor would put in `weights`, and turns off the others' gradients.
  static NamedTensors trained_parameters(torch::nn::Module& model, const std::vector<std::string>& frozen);

  /// The parameters that are trained, and the slices in which their gradients are summed.
  [[nodiscard]] const optim::Arena& weights() const { return weights_; }
  [[nodiscard]] const comm::GradientSlices& slices() const { return slices_; }
  /// Whether this rank updates only its share of the weights.
  [[nodiscard]] bool is_sharded() const { return weights_.share().partition.is_split(); }
  /// The float buffers, such as BatchNorm's. A step changes them by the weighted mean of its lanes' changes.
  [[nodiscard]] const optim::Arena& statistics() const { return statistics_; }

  /// Flat tensors that hold every buffer that a lane may change.
  [[nodiscard]] std::array<at::Tensor, 2> changing_buffers() const { return {statistics_.flat(), counters_}; }

  /// The number of floats in which a lane reports its changes to the model's own int64 buffers (counters).
  [[nodiscard]] int64_t counts_size() const { return own_counters_ * int64_t{sizeof(int64_t)}; }

  /// The buffers that a step may change, other than BatchNorm's.
  [[nodiscard]] NamedTensors own_buffers() const { return own_buffers_; }
  /// Makes a step change these buffers by the sum of its lanes' changes, as if the lanes ran in turn.
  void sum_lanes_in(const std::set<std::string>& names);

  /// Saves the values of the buffers, for `restore_buffers`.
  void save_buffers();
  void begin_dry_run() { checksums_before_ = weight_checksums(); }
  void begin_lane();
  /// Adds `weight` times the lane's change of the statistics to `change`, puts its change of the counters in
  /// `counts`, and restores all buffers. Throws InputError if the lane changed a constant buffer.
  void end_lane(const at::Tensor& change, const at::Tensor& weight, const at::Tensor& counts);
  /// Ends a dry run: restores the buffers, and learns how far a step advances each BatchNorm's counter.
  /// Throws InputError if the dry run changed a weight or a constant buffer.
  void end_dry_run();
  void restore_buffers();
  /// Updates the buffers if the optimizer `applied` the step. `change` is the sum over all lanes, and
  /// `samples` and `counts` have a row for each lane.
  void end_step(const at::Tensor& change, const at::Tensor& samples, const at::Tensor& counts,
                const at::Tensor& applied);

  [[nodiscard]] device::StateDict state_dict() const override;

 private:
  struct Sorted;
  ModelState(const torch::nn::Module& model, const Sorted& sorted, const optim::OptimConfig& optim,
             const Distribution& distribution, c10::Device device);
  static Sorted sort(torch::nn::Module& model, const std::vector<std::string>& frozen);
  void undo_lane();
  /// A lane's `weight` for each of the statistics, but 1 for those that are sums.
  [[nodiscard]] at::Tensor weights_of(const at::Tensor& weight) const;
  [[nodiscard]] at::Tensor weight_checksums() const;

  const torch::nn::Module& module_;
  /// The number of ranks that the weights' update is divided among.
  int shards_;
  optim::Arena weights_;
  comm::GradientSlices slices_;
  at::Tensor checksums_before_;
  optim::Arena statistics_;
  at::Tensor statistics_before_;
  /// All buffers that hold a single int64, in one tensor. The model's own come before the BatchNorms'.
  at::Tensor counters_;
  int64_t own_counters_;
  at::Tensor counters_before_;
  at::Tensor counter_steps_;
  NamedTensors own_buffers_;
  /// Which of the statistics, and which of the model's own counters, are sums. Undefined if none is.
  at::Tensor summed_statistics_;
  at::Tensor summed_counters_;
  /// The tensors that must not change, and their autograd versions when the lane began.
  NamedTensors constants_;
  std::vector<int64_t> versions_;
  /// The normalisation layers whose statistics are frozen, which run in eval mode.
  std::vector<std::shared_ptr<torch::nn::Module>> frozen_norms_;
};

}  // namespace dtrain::step
