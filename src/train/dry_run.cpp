#include "train/dry_run.hpp"

#include <cmath>

#include "dtrain/models/user_yolo.hpp"
#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/run/batch_broadcast.hpp"
#include "dtrain/run/lengths.hpp"

namespace dtrain::train {
namespace {

Batch trial_batch(const DryRunSetup& setup, int64_t bucket, std::span<const int64_t> positions) {
  Collation how = training_collation(setup.device, setup.plan.buckets, bucket, std::nullopt);
  how.is_trial = true;
  how.trial_frame = run::largest_frame(setup.task, setup.train, setup.plan, bucket);
  return setup.task.collate(Samples(*setup.train.data, positions), how);
}

struct LargestBatches {
  std::vector<Batch> batches;
  /// A description of each batch for messages, such as "40 samples of 25 tokens".
  std::vector<std::string> descriptions;
};

void with_batch_in_errors(const std::string& description, const mpi::Group& group,
                          const std::function<void()>& work) {
  group.run_on_all([&] {
    try {
      work();
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      throw Error("the run's largest batch, {}, failed in a dry run: {}", description, message_of(error));
    }
  });
}

LargestBatches largest_batches(const DryRunSetup& setup, const mpi::Group& group) {
  const sampling::Buckets& buckets = setup.plan.buckets;
  const std::vector<int64_t> sizes = run::largest_batch_sizes(setup.train, setup.plan);
  // Memory grows with the tokens, and in attention with the square of the length, so both maxima are run.
  std::set<int64_t> largest;
  for (const double power : {1, 2}) {
    std::vector<double> costs(buckets.size());
    for (int64_t b = 0; b < buckets.size(); ++b) {
      const std::optional<images::Size> frame = run::largest_frame(setup.task, setup.train, setup.plan, b);
      costs[b] = static_cast<double>(sizes[b]) * std::pow(frame ? frame->bytes() : buckets.edges()[b], power);
    }
    largest.insert(std::ranges::max_element(costs) - costs.begin());
  }
  LargestBatches found;
  for (const int64_t b : largest) {
    const std::vector<int64_t> positions =
        run::filled_with(run::longest_samples(setup.train, setup.plan, b, group), sizes[b]);
    found.descriptions.push_back(
        pluralize(sizes[b], "sample") +
        (buckets.edges()[b] > 1 ? " of " + setup.train.kind.length_text(buckets.edges()[b]) : ""));
    with_batch_in_errors(found.descriptions.back(), group, [&] {
      if (group.is_root()) found.batches.push_back(trial_batch(setup, b, positions));
    });
  }
  run::broadcast_batches(found.batches, /*pinned=*/setup.device.is_gpu(), group);
  return found;
}

/// Returns a few batches from places throughout the training set.
std::vector<Batch> varied_batches(const DryRunSetup& setup) {
  constexpr int64_t kPlaces = 8;
  constexpr int64_t kSamples = 8;
  const int64_t size = setup.train.data->size();
  std::vector<Batch> batches;
  for (int64_t place = 0; place < kPlaces; ++place) {
    const int64_t first = size * place / kPlaces;
    const Range nearby{.begin = first, .end = std::min(size, first + kSamples)};
    const auto by_bucket = run::samples_by_bucket(setup.train, setup.plan, nearby);
    if (by_bucket.empty()) continue;
    auto [bucket, positions] =
        *std::ranges::max_element(by_bucket, {}, [](const auto& entry) { return entry.second.size(); });
    positions.resize(std::min(std::ssize(positions), setup.plan.buckets.capacity(bucket)));
    batches.push_back(trial_batch(setup, bucket, positions));
  }
  return batches;
}

void probe_model(const DryRunSetup& setup, const LargestBatches& largest, Replica& replica,
                 const mpi::Group& group) {
  std::vector<Batch> batches;
  with_batch_in_errors(largest.descriptions.front(), group, [&] {
    if (group.is_root() && !replica.model().own_buffers().empty()) batches = varied_batches(setup);
  });
  run::broadcast_batches(batches, /*pinned=*/setup.device.is_gpu(), group);
  batches.insert(batches.begin(), largest.batches.front());
  with_batch_in_errors(largest.descriptions.front(), group,
                       [&] { replica.probe_model(batches, setup.summed_buffers); });
}

void run_batches(const LargestBatches& largest, Replica& replica, const mpi::Group& group) {
  group.rank_status().enter_phase("trying the largest batch");
  for (size_t i = 0; i < largest.batches.size(); ++i) {
    with_batch_in_errors(largest.descriptions[i], group, [&] { replica.dry_run(largest.batches[i]); });
  }
}

/// Returns the failure of the lowest rank that has one, with that rank's number and host.
std::optional<std::string> first_failure(const std::optional<std::string>& local, const mpi::Group& group) {
  const std::optional<int> rank = group.first_rank_where(local.has_value());
  if (!rank) return std::nullopt;
  return group.broadcast(
      fmt::format("on rank {} on {}, {}", group.rank(), group.rank_status().host(), local.value_or("")),
      *rank);
}

/// Runs the batches on dtrain's CUDA kernels, and compares those kernels with ATen's. Returns false if the
/// ranks are to use ATen's kernels, on which the batches must then be run.
bool check_kernels(const DryRunSetup& setup, const LargestBatches& largest, Replica& replica,
                   const mpi::Group& group, ExecutionMode& execution, std::vector<run::Warning>& warnings) {
  if (group.first_rank_where(setup.device.kernels != "cuda" || !ops::has_cuda_kernels())) {
    execution.kernels = "aten";
    execution.why_aten = ops::has_cuda_kernels() && setup.device.kernels != "cuda"
                             ? "DTRAIN_KERNELS asks for them"
                             : "this build had no nvcc";
    return false;
  }
  std::optional<std::string> mismatch;
  try {
    ops::record_kernel_signatures([&] { run_batches(largest, replica, group); });
    group.rank_status().enter_phase("checking the kernels");
    group.run_on_all([&] { mismatch = ops::check_cuda_kernels(setup.device); });
    mismatch = first_failure(mismatch, group);
  } catch (const mpi::SharedError& error) {
    // If the kernels are not the cause, the dry run on ATen's kernels fails too, and reports the error.
    mismatch = error.what();
  }
  if (!mismatch) return true;
  ops::disable_cuda_kernels();
  execution.kernels = "aten";
  execution.why_aten = "dtrain's failed their check";
  execution.kernels_failed = true;
  warnings.push_back(run::make_warning(
      "kernel_fallback",
      "all ranks train on ATen's kernels, which are slower, since dtrain's failed their check: {}. "
      "Please report this, with the output of dtrain --version.",
      *mismatch));
  return false;
}

void capture_graphs(const DryRunSetup& setup, const LargestBatches& largest, Replica& replica,
                    const mpi::Group& group, ExecutionMode& execution) {
  std::optional<std::string> obstacle = setup.task.capture_obstacle();
  if (!setup.device.is_gpu()) obstacle = "the run is on CPUs";
  if (obstacle && execution.graphs_required) {
    throw mpi::SharedError(fmt::format("run.graphs is on, but {}. Give --run.graphs auto.", *obstacle),
                           Blame::input);
  }
  if (obstacle || setup.graphs == "off") {
    execution.why_eager = obstacle.value_or("run.graphs is off");
    return;
  }
  group.rank_status().enter_phase("capturing graphs");
  group.run_on_all([&] { replica.executor().begin_graphs(largest.batches); });
  execution.graphs = true;
}

}  // namespace

bool has_few_shapes(const run::Run& run) {
  const run::DatasetInfo& train = run.data.train;
  const auto& file = run.model.spec.script;
  if (file && train.kind.scripts_vary_shapes && !models::is_exported(*file)) return false;
  return train.kind.by_shape ? train.histogram.size() == 1 : !train.is_bucketed;
}

ExecutionMode dry_run_step(const DryRunSetup& setup, int64_t step, Replica& replica, const mpi::Group& group,
                           std::vector<run::Warning>& warnings) {
  const bool on_gpu = setup.device.is_gpu();
  ExecutionMode execution{.graphs_required = setup.graphs == "on", .kernels = setup.device.kernels};
  LargestBatches largest;
  // A CPU run whose samples have one size skips the slow dry run, because its first step shows as much.
  if (setup.has_user_code || setup.always || on_gpu || setup.train.histogram.size() > 1) {
    group.rank_status().enter_phase("trying the largest batch");
    largest = largest_batches(setup, group);
  }
  if (setup.has_user_code) probe_model(setup, largest, replica, group);
  if (!on_gpu || !check_kernels(setup, largest, replica, group, execution, warnings)) {
    run_batches(largest, replica, group);
  }
  capture_graphs(setup, largest, replica, group, execution);
  if (const auto warning = share_graph_failure(execution, step, replica, group)) warnings.push_back(*warning);
  return execution;
}

void dry_run_validation(step::Evaluator& evaluator, const std::string& metric, Replica& replica) {
  loader::ThreadPool workers(1);
  Json event;
  replica.with_weights(/*averaged=*/false, [&] {
    event = evaluator.run(replica.task(), workers, 0, [] { return false; }).value_or(Json());
  });
  if (event.contains(metric)) return;
  std::vector<std::string> names;
  for (const auto& [name, value] : event.items()) {
    if (value.is_number_float() && name != "seconds") names.push_back(name);
  }
  throw mpi::SharedError(
      fmt::format("valid.metric is {}, but in validation the model gives only {}. Choose one of those.",
                  excerpt(metric), join(names, ", ")),
      Blame::input);
}

std::optional<run::Warning> share_graph_failure(ExecutionMode& execution, int64_t step, Replica& replica,
                                                const mpi::Group& group) {
  if (!execution.graphs) return std::nullopt;
  const std::optional<std::string> failure = first_failure(replica.executor().graph_failure(), group);
  if (!failure) return std::nullopt;
  if (execution.graphs_required) {
    throw mpi::SharedError(
        fmt::format("run.graphs is on, but {}. Give --run.graphs auto to go on without graphs.", *failure),
        Blame::run);
  }
  replica.executor().end_graphs(*failure);
  execution.graphs = false;
  execution.why_eager = "graphs were given up";
  return run::Warning{
      .kind = "graph_fallback",
      .message = fmt::format("all ranks go on without CUDA graphs, which is slower, since {}.", *failure),
      .details = {{"step", step}}};
}

}  // namespace dtrain::train
