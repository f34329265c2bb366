#include "train/dry_run.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/step/evaluator.hpp"

namespace dtrain {
namespace {

std::optional<images::Size> largest_frame(const DryRun& trial, int64_t bucket) {
  std::vector<int64_t> lengths;
  for (const auto& [length, samples] : trial.train.histogram) {
    if (trial.plan.buckets.of(length) == bucket) lengths.push_back(length);
  }
  return trial.task.largest_frame(lengths);
}

struct LargeBatches {
  std::vector<Batch> batches;
  /// Of each, such as "40 samples of 25 tokens".
  std::vector<std::string> descriptions;
};

void as_trial_of(const std::string& description, const Group& group, const std::function<void()>& work) {
  group.together([&] {
    try {
      work();
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      throw Error("the run's largest batch, {}, failed in a trial: {}", description, message_of(error));
    }
  });
}

LargeBatches largest_batches(const DryRun& trial, const Group& group) {
  const Buckets& buckets = trial.plan.buckets;
  std::vector<int64_t> sizes = buckets.count(trial.train.histogram);
  for (int64_t b = 0; b < buckets.size(); ++b) {
    sizes[b] = std::min(buckets.capacity(b), ceil_div(sizes[b], trial.plan.lanes));
  }
  // Memory goes with the tokens, and in attention with the square of the length.
  std::set<int64_t> largest;
  for (const double power : {1, 2}) {
    std::vector<double> costs(buckets.size());
    for (int64_t b = 0; b < buckets.size(); ++b) {
      const std::optional<images::Size> frame = largest_frame(trial, b);
      costs[b] = static_cast<double>(sizes[b]) * std::pow(frame ? frame->bytes() : buckets.edges()[b], power);
    }
    largest.insert(std::ranges::max_element(costs) - costs.begin());
  }
  LargeBatches found;
  for (const int64_t b : largest) {
    const std::vector<int64_t> longest = longest_samples(trial.train, trial.plan, b, group);
    std::vector<int64_t> positions(sizes[b], longest[0]);
    std::copy_n(longest.begin(), std::min(longest.size(), positions.size()), positions.begin());
    Collation how = training_collation(trial.device, buckets, b, std::nullopt);
    how.trial_frame = largest_frame(trial, b);
    found.descriptions.push_back(
        counted(sizes[b], "sample") +
        (buckets.edges()[b] > 1 ? " of " + trial.train.kind.length_text(buckets.edges()[b]) : ""));
    as_trial_of(found.descriptions.back(), group, [&] {
      found.batches.push_back(trial.task.collate(Samples(*trial.train.data, positions), how));
    });
  }
  return found;
}

void try_batches(const LargeBatches& largest, Replica& replica, const Group& group) {
  group.activity().enter("trying the largest batch");
  for (size_t i = 0; i < largest.batches.size(); ++i) {
    as_trial_of(largest.descriptions[i], group, [&] { replica.dry_run(largest.batches[i]); });
  }
}

/// The first failure of any rank, with where it was.
std::optional<std::string> first_failure(const std::optional<std::string>& own, const Group& group) {
  const std::optional<int> rank = group.first_where(own.has_value());
  if (!rank) return std::nullopt;
  return group.broadcast(
      fmt::format("on rank {} on {}, {}", group.rank(), group.activity().host(), own.value_or("")), *rank);
}

/// Says whether the batches have been tried, on kernels that all ranks have found right.
bool try_kernels(const DryRun& trial, const LargeBatches& largest, Replica& replica, const Group& group,
                 Execution& execution, std::vector<Warning>& warnings) {
  if (group.first_where(trial.device.kernels != "cuda" || !ops::has_cuda_kernels())) {
    execution.kernels = "aten";
    execution.why_aten = ops::has_cuda_kernels() && trial.device.kernels != "cuda"
                             ? "DTRAIN_KERNELS asks for them"
                             : "this build had no nvcc";
    return false;
  }
  std::optional<std::string> mismatch;
  try {
    ops::note_kernel_signatures([&] { try_batches(largest, replica, group); });
    group.activity().enter("checking the kernels");
    group.together([&] { mismatch = ops::check_cuda_kernels(trial.device); });
    mismatch = first_failure(mismatch, group);
  } catch (const SharedError& error) {
    // If the kernels are not to blame, the trial on ATen fails too, and is the one to tell.
    mismatch = error.what();
  }
  if (!mismatch) return true;
  ops::disable_cuda_kernels();
  execution.kernels = "aten";
  execution.why_aten = "dtrain's failed their check";
  execution.kernels_failed = true;
  warnings.push_back(
      {.kind = "kernel_fallback",
       .message = fmt::format(
           "all ranks train on ATen's kernels, which are slower, since dtrain's failed their check: {}. "
           "Please report this, with the output of dtrain --version.",
           *mismatch)});
  return false;
}

void try_graphs(const DryRun& trial, const LargeBatches& largest, Replica& replica, const Group& group,
                Execution& execution) {
  std::optional<std::string> obstacle = trial.task.capture_obstacle();
  if (!trial.device.is_gpu()) obstacle = "the run is on CPUs";
  if (obstacle && execution.graphs_required) {
    throw SharedError(fmt::format("run.graphs is on, but {}. Give --run.graphs auto.", *obstacle),
                      Blame::input);
  }
  if (obstacle || trial.graphs == "off") {
    execution.why_eager = obstacle.value_or("run.graphs is off");
    return;
  }
  group.activity().enter("capturing graphs");
  group.together([&] { replica.executor().begin_graphs(largest.batches); });
  execution.graphs = true;
}

}  // namespace

Execution dry_run_step(const DryRun& trial, int64_t step, Replica& replica, const Group& group,
                       std::vector<Warning>& warnings) {
  const bool on_gpu = trial.device.is_gpu();
  Execution execution{.graphs_required = trial.graphs == "on", .kernels = trial.device.kernels};
  LargeBatches largest;
  // Where all samples have one size the first step shows as much, and on a CPU a trial may take many seconds.
  if (trial.always || on_gpu || trial.train.histogram.size() > 1) {
    group.activity().enter("trying the largest batch");
    largest = largest_batches(trial, group);
  }
  if (!on_gpu || !try_kernels(trial, largest, replica, group, execution, warnings))
    try_batches(largest, replica, group);
  try_graphs(trial, largest, replica, group, execution);
  if (const auto warning = share_graph_failure(execution, step, replica, group)) warnings.push_back(*warning);
  return execution;
}

void dry_run_validation(Validation validation, Task& task, const std::string& metric, Replica& replica) {
  Workers workers(1);
  Json event;
  replica.with_weights(/*averaged=*/false, [&] {
    event = validation.run(task, workers, 0, [] { return false; }).value_or(Json());
  });
  if (event.contains(metric)) return;
  std::vector<std::string> names;
  for (const auto& [name, value] : event.items()) {
    if (value.is_number_float() && name != "seconds") names.push_back(name);
  }
  throw SharedError(
      fmt::format("valid.metric is {}, but in validation the model gives only {}. Choose one of those.",
                  excerpt(metric), join(names, ", ")),
      Blame::input);
}

std::optional<Warning> share_graph_failure(Execution& execution, int64_t step, Replica& replica,
                                           const Group& group) {
  if (!execution.graphs) return std::nullopt;
  const std::optional<std::string> failure = first_failure(replica.executor().graph_failure(), group);
  if (!failure) return std::nullopt;
  if (execution.graphs_required) {
    throw SharedError(
        fmt::format("run.graphs is on, but {}. Give --run.graphs auto to go on without graphs.", *failure),
        Blame::run);
  }
  replica.executor().end_graphs(*failure);
  execution.graphs = false;
  execution.why_eager = "graphs were given up";
  return Warning{
      .kind = "graph_fallback",
      .message = fmt::format("all ranks go on without CUDA graphs, which is slower, since {}.", *failure),
      .details = {{"step", step}}};
}

}  // namespace dtrain
