#pragma once

#include "dtrain/loader/thread_pool.hpp"
#include "dtrain/mpi/group.hpp"
#include "dtrain/step/batch_runner.hpp"

namespace dtrain::step {

struct EvaluatorOptions {
  /// The task's description in evaluation, which says how long a sample is.
  TaskKind kind;
  sampling::BatchConfig batch;
  /// The values of data.prefetch and data.workers.
  int64_t prefetch = 1;
  int64_t workers = 1;
};

/// Ways to make a validation cheaper.
struct EvaluationScope {
  bool loss_only = false;
  /// If set, only this many samples are evaluated, and always the same ones.
  std::optional<int64_t> samples;
};

/// Evaluates every sample of a dataset once, spread over the ranks. The batches, and the order in which their
/// results are added, do not depend on the number of ranks, so neither do the metrics.
class Evaluator {
 public:
  /// The data and the group must outlive the evaluator. Collective: all ranks must call it.
  Evaluator(const Dataset& data, const EvaluatorOptions& options, const device::Device& device,
            const mpi::Group& group, EvaluationScope scope = {});

  /// Takes a sample's position in the dataset, and its entry of `Batch::results`.
  using ResultCallback = std::function<void(int64_t, Json)>;

  /// Returns the `valid` event for `step` on every rank, or nothing if a rank wanted to stop. If `on_result`
  /// is set, each rank calls it for its own samples, in no fixed order. Collective.
  [[nodiscard]] std::optional<Json> run(Task& task, loader::ThreadPool& workers, int64_t step,
                                        const std::function<bool()>& wants_to_stop,
                                        const ResultCallback& on_result = {});
  /// After a `run` that completed, gives rank 0 its `Task::class_results`, once. Only rank 0 may call it.
  [[nodiscard]] Json take_class_results(const Task& task);
  /// Estimates how long `run` takes, from up to four batches on each rank. Collective.
  [[nodiscard]] double estimate_seconds(Task& task, loader::ThreadPool& workers);
  [[nodiscard]] int64_t batches_per_rank() const { return ceil_div(batches_, group_.size()); }

 private:
  std::future<Batch> load(const Task& task, const std::vector<int64_t>& positions,
                          loader::ThreadPool& workers) const;

  const Dataset& data_;
  const mpi::Group& group_;
  device::Device device_;
  BatchRunner runner_;
  int64_t prefetch_;
  int64_t loader_threads_;
  bool loss_only_;
  int64_t samples_;
  int64_t batches_ = 0;
  /// This rank's batches, and their numbers among all.
  std::vector<std::vector<int64_t>> local_batches_;
  std::vector<int64_t> local_numbers_;
  /// On rank 0, the notes of all ranks from the last `run`.
  std::string notes_;
};

}  // namespace dtrain::step
