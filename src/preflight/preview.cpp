#include "dtrain/preflight/preview.hpp"

#include "dtrain/run/lengths.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/plan_text.hpp"

namespace dtrain::preflight {
namespace {

/// The limits for warning of too few steps come from Fashion-MNIST. There, 240 steps lost over two points of
/// accuracy at any learning rate, and 750 lost none. 37 steps of warmup lost one point, and 150 lost none.
constexpr int64_t kFewSteps = 500;
constexpr int64_t kShortWarmup = 100;

std::vector<run::Warning> risks_of_scaling(const schedule::Schedule& schedule) {
  std::vector<run::Warning> risks;
  const schedule::LrScaling& scaling = schedule.scaling();
  if (scaling.batch_ratio <= 1) return risks;
  if (schedule.total_steps() < kFewSteps) {
    risks.push_back(run::make_warning(
        "too_few_steps",
        "a batch of {:.4g} times the reference leaves only {}, and under {} the model is "
        "often worse. Check with dtrain probe; or lower scale.max_batch, or lengthen schedule.length.",
        scaling.batch_ratio, pluralize(schedule.total_steps(), "step"), kFewSteps));
  }
  if (scaling.rule != "none" && schedule.warmup_steps() < kShortWarmup) {
    risks.push_back(run::make_warning("warmup_too_short",
                                      "the scaled learning rate has only {} of warmup, and under {} it often "
                                      "diverges. Lengthen schedule.warmup.",
                                      pluralize(schedule.warmup_steps(), "step"), kShortWarmup));
  }
  return risks;
}

report::Workload remaining_work(const Preview& preview, const PreviewOptions& options) {
  const schedule::Schedule& schedule = preview.state.plan.schedule;
  const int64_t last = schedule.total_steps();
  const int64_t step = preview.state.finished ? last : preview.state.progress.position.step;
  const auto validating = options.validate_every
                              ? run::Period(*options.validate_every, schedule).periodic_cost(step, last)
                              : telemetry::Eta::PeriodicCost{};
  const auto saving = run::Period(options.save_every, schedule).periodic_cost(step, last);
  return {.nodes = preview.nodes,
          .ranks = preview.ranks,
          .steps = std::max<int64_t>(last - step, 0),
          .padded_tokens = preview.batches.padded_tokens,
          .waiting = preview.batches.waiting,
          .threads = options.threads,
          .bytes_per_parameter = static_cast<double>(options.bytes_per_gradient),
          .validations = validating.remaining,
          .validation_period = validating.every_seconds,
          .saves = saving.remaining,
          .save_period = saving.every_seconds};
}

/// Returns the length of each sample, by its position in the dataset.
std::vector<int32_t> sample_lengths(const run::DatasetInfo& train, const mpi::Group& group) {
  std::vector<int32_t> lengths(train.data->size(), 1);
  if (!train.kind.has_lengths()) return lengths;
  run::for_each_local_shard(*train.data, group, [&](const auto& shard, int64_t index) {
    const int64_t first = train.data->positions(index).begin;
    for (int64_t i = 0; i < shard->size(); ++i) {
      lengths[first + i] = static_cast<int32_t>(train.kind.length(*shard, i));
    }
  });
  return lengths;
}

}  // namespace

std::vector<Preview> preview_launches(std::span<const run::LaunchPlan> launches,
                                      const run::DatasetInfo& train, const PreviewOptions& options) {
  mpi::RankStatus status("");
  const mpi::Group alone = mpi::Group::single_process(status);
  const std::vector<int32_t> lengths = sample_lengths(train, alone);
  std::vector<Preview> previews;
  for (const run::LaunchPlan& launch : launches) {
    const run::Plan& plan = launch.state.plan;
    Preview& preview = previews.emplace_back(Preview{launch});
    run::append(preview.warnings, risks_of_scaling(plan.schedule));
    const auto padded_length = [&](int64_t longest, int64_t bucket) {
      return loader::fixed_length(longest, options.on_gpus ? plan.buckets.edges()[bucket] : 0);
    };
    preview.batches = sampling::EpochSimulation::run(run::make_bucket_index(train, plan, alone), plan.buckets,
                                                     plan.sampler_options(0, 1), launch.ranks, lengths,
                                                     plan.options.batch, padded_length);
    preview.start = {{"event", "start"},
                     {"nodes", launch.nodes},
                     {"ranks", launch.ranks},
                     {"lanes", plan.lanes},
                     {"device", options.on_gpus ? "cuda" : "cpu"}};
    preview.start.update(run::plan_event_fields(plan, launch.state.progress, train, options.metric));
    preview.workload = remaining_work(preview, options);
  }
  return previews;
}

}  // namespace dtrain::preflight
