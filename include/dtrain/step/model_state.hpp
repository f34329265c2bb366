#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "dtrain/optim/arena.hpp"
#include "dtrain/device/stateful.hpp"

namespace dtrain::step {

/// A model's tensors on the device, sorted by what a step does to them. Every lane begins from the same
/// buffers, so that no result depends on which rank runs it.
class ModelState final : public Stateful {
 public:
  /// Takes over the model's tensors. What matches `frozen` is left as it is; throws InputError if that is
  /// all, or if a pattern matches nothing. The model must outlive it.
  ModelState(torch::nn::Module& model, const std::vector<std::string>& frozen, c10::Device device);

  /// The parameters that are trained.
  [[nodiscard]] const Arena& weights() const { return weights_; }
  /// Float buffers, such as BatchNorm's. A step moves them by the mean of what its lanes did.
  [[nodiscard]] const Arena& statistics() const { return statistics_; }

  /// How many floats a lane needs to tell what it did to the model's own counters.
  [[nodiscard]] int64_t counts_size() const { return own_counters_ * int64_t{sizeof(int64_t)}; }

  /// Notes the values of the buffers, for `restore_buffers`.
  void save_buffers();
  void begin_trial();
  void begin_lane();
  /// Adds `weight` times what the lane did to the statistics to `change`, fills `counts`, and undoes the
  /// lane's work on all buffers. Throws InputError if it changed one that cannot change.
  void end_lane(const at::Tensor& change, const at::Tensor& weight, const at::Tensor& counts);
  /// The same for a lane that is only a trial. It shows by how much a step is to advance each BatchNorm's
  /// count. Throws InputError if it changed a weight.
  void end_trial();
  void restore_buffers();
  /// `change` and `weight` are sums over all lanes, and `counts` is one lane's. `applied` is the optimizer's
  /// word that the step was taken.
  void end_step(const at::Tensor& change, const at::Tensor& weight, const at::Tensor& counts,
                const at::Tensor& applied);

  [[nodiscard]] NamedTensors state_dict() const override;

 private:
  struct Sorted;
  ModelState(const torch::nn::Module& model, const Sorted& sorted, c10::Device device);
  static Sorted sort(torch::nn::Module& model, const std::vector<std::string>& frozen);
  void undo_lane();
  [[nodiscard]] at::Tensor weight_checksums() const;

  const torch::nn::Module& module_;
  Arena weights_;
  at::Tensor checksums_before_;
  Arena statistics_;
  at::Tensor statistics_before_;
  /// The buffers that are one int64 each, end to end. The model's own come before the BatchNorms'.
  at::Tensor counters_;
  int64_t own_counters_;
  at::Tensor counters_before_;
  at::Tensor counter_steps_;
  /// All the rest, and how often each had been written when the lane began.
  NamedTensors constants_;
  std::vector<int64_t> versions_;
  /// Norms whose statistics are frozen, which run as in evaluation.
  std::vector<std::shared_ptr<torch::nn::Module>> still_;
};

}  // namespace dtrain::step
