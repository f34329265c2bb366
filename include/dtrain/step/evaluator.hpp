#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "dtrain/loader/workers.hpp"
#include "dtrain/mpi/group.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/step/batch_runner.hpp"

namespace dtrain {

struct EvaluatorOptions {
  /// The task's description in evaluation, which says how long a sample is.
  TaskKind kind;
  BatchConfig batch;
  /// The values of data.prefetch and data.workers.
  int64_t prefetch = 1;
  int64_t workers = 1;
};

/// Ways to make a validation cheaper.
struct ValidationScope {
  bool loss_only = false;
  /// Only so many, which are always the same ones.
  std::optional<int64_t> samples;
};

/// Evaluates every sample of a dataset once, spread over the ranks. The batches and the order of their
/// sums do not depend on the number of ranks, so neither does the result.
class Validation {
 public:
  /// The data and the group must outlive it. Collective.
  Validation(const Dataset& data, const EvaluatorOptions& options, const device::Device& device,
             const Group& group, ValidationScope scope = {});

  /// The `valid` event for the model as it is at `step`, on every rank; or nothing, if a rank wanted to
  /// stop before the end. Collective.
  [[nodiscard]] std::optional<Json> run(Task& task, Workers& workers, int64_t step,
                                        const std::function<bool()>& wants_to_stop);
  /// What `run` would take, from up to four batches on each rank. Collective.
  [[nodiscard]] double foresee_seconds(Task& task, Workers& workers);
  [[nodiscard]] int64_t batches_per_rank() const { return ceil_div(batches_, group_.size()); }

 private:
  std::future<Batch> load(const Task& task, const std::vector<int64_t>& positions, Workers& workers) const;

  const Dataset& data_;
  const Group& group_;
  device::Device device_;
  BatchRunner runner_;
  int64_t ahead_;
  int64_t loaders_;
  bool loss_only_;
  int64_t samples_;
  int64_t batches_ = 0;
  /// This rank's batches: every size-th of all, so that each rank has long and short ones.
  std::vector<std::vector<int64_t>> mine_;
};

}  // namespace dtrain
