#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/step/evaluator.hpp"
#include "train/replica.hpp"

namespace dtrain::train {

// The checks before training. None changes the model, and all are collective: all ranks must call them.

/// Whether steps use CUDA graphs, and whose kernels they use. All ranks have the same values.
struct ExecutionMode {
  bool graphs = false;
  /// Whether run.graphs is on, which makes a fallback to eager steps an error.
  bool graphs_required = false;
  std::string kernels;
  /// Whether dtrain's CUDA kernels failed their check, so that ATen's run in their place.
  bool kernels_failed = false;
  /// Why a run on GPUs uses no graphs, and why it uses ATen's kernels, for the banner.
  std::string why_eager;
  std::string why_aten;
};

struct DryRunSetup {
  const run::DatasetInfo& train;
  const run::Plan& plan;
  const Task& task;
  const device::Device& device;
  /// The run's `Progress::summed_buffers`, which the first launch sets.
  std::optional<std::set<std::string>>& summed_buffers;
  /// The value of run.graphs.
  std::string graphs;
  /// Whether the model is a model.file or from a plug-in, so that it is probed and always given a batch.
  bool has_user_code = false;
  /// Whether to run a batch even on a CPU where all samples have one size.
  bool always = false;
};

/// Whether a run's batches have so few shapes that it pays to let cuDNN time its algorithms for each.
bool has_few_shapes(const run::Run& run);

/// Runs the batches that need the most memory, and on a GPU checks the kernels and the first CUDA graphs.
/// Throws SharedError if a batch does not fit, or if run.graphs is on and graphs do not work. Call it before
/// the checkpoint is loaded. `step` is the step that the run has reached.
ExecutionMode dry_run_step(const DryRunSetup& setup, int64_t step, Replica& replica, const mpi::Group& group,
                           std::vector<run::Warning>& warnings);

/// Evaluates a few samples, so that a user's model does not fail only when an epoch is over. Throws
/// SharedError unless the model reports `metric`.
void dry_run_validation(step::Evaluator& evaluator, const std::string& metric, Replica& replica);

/// If any rank has given up its CUDA graphs, makes all ranks do so, and returns a warning that says why. With
/// run.graphs on, it throws SharedError instead.
std::optional<run::Warning> share_graph_failure(ExecutionMode& execution, int64_t step, Replica& replica,
                                                const mpi::Group& group);

}  // namespace dtrain::train
