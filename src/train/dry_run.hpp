#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/step/evaluator.hpp"
#include "train/replica.hpp"

namespace dtrain {

// What a launch tries before it trains. No function here changes the model, and all are collective.

/// How the steps run, which is the same on all ranks.
struct Execution {
  bool graphs = false;
  /// Whether run.graphs is on, which makes a fallback to eager steps an error.
  bool graphs_required = false;
  std::string kernels;
  /// Whether dtrain's CUDA kernels failed their check, so that ATen's run in their place.
  bool kernels_failed = false;
  /// For the banner of a run on GPUs.
  std::string why_eager;
  std::string why_aten;
};

struct DryRun {
  const Survey& train;
  const Plan& plan;
  const Task& task;
  const device::Device& device;
  /// The value of run.graphs.
  std::string graphs;
  /// Whether to try a batch even on a CPU where all samples have one size.
  bool always = false;
};

/// Runs the batches that will need the most memory. On a GPU it then checks the kernels and the first graphs,
/// and returns what has passed on all ranks. Throws SharedError if a batch does not fit, or if run.graphs is
/// on and cannot be. Call it before the checkpoint is loaded. `step` is the step that the run has reached.
Execution dry_run_step(const DryRun& trial, int64_t step, Replica& replica, const Group& group,
                       std::vector<Warning>& warnings);

/// Evaluates a few samples, so that a user's model does not fail only when an epoch is over. Throws
/// SharedError unless the model reports `metric`.
void dry_run_validation(Validation validation, Task& task, const std::string& metric, Replica& replica);

/// If any rank has given up its graphs, all do, and the warning says why. With run.graphs on, it throws
/// SharedError.
std::optional<Warning> share_graph_failure(Execution& execution, int64_t step, Replica& replica,
                                           const Group& group);

}  // namespace dtrain
