#include "dtrain/run/plan.hpp"

namespace dtrain::run {
namespace {

bool batches_alike(const PlanOptions& a, const PlanOptions& b) {
  const auto keys = [](const PlanOptions& options) {
    return std::tie(options.batch.lanes, options.batch.size, options.batch.tokens, options.batch.seconds,
                    options.batch.shared, options.batch.quadratic, options.bucket.count, options.bucket.edges,
                    options.bucket.agree, options.seed, options.weights);
  };
  return keys(a) == keys(b);
}

/// Ends the epoch's current partition of samples among lanes, and returns how many samples the epoch has left
/// in each bucket. If none is left, `progress` moves to the next epoch.
std::vector<int64_t> end_partition(Progress& progress, const Plan& plan,
                                   const sampling::LengthHistogram& histogram) {
  std::vector<int64_t> totals = plan.buckets.count_samples(histogram);
  const sampling::EpochPartition closed = sampling::Sampler::close_partition(
      totals, plan.buckets, plan.sampler_options(0, 1), progress.position, progress.closed_partitions);
  if (closed.steps > 0) progress.closed_partitions.push_back(closed);
  std::vector<int64_t> left = sampling::remaining_after(progress.closed_partitions, totals);
  if (sum(left) > 0) return left;
  progress.move_to({.step = progress.position.step, .epoch = progress.position.epoch + 1});
  return totals;
}

/// Returns how many times more data a step takes after a change of batch. If the batch's unit has changed
/// too, the ratio of steps per epoch stands in for the ratio of batches.
double batch_growth(const Plan& before, const Plan& after) {
  const sampling::BatchConfig& old = before.options.batch;
  const sampling::BatchConfig& now = after.options.batch;
  if (old.unit() == now.unit() && old.quadratic == now.quadratic) {
    return static_cast<double>(after.global_batch) / static_cast<double>(before.global_batch);
  }
  return static_cast<double>(before.schedule.steps_per_epoch()) /
         static_cast<double>(after.schedule.steps_per_epoch());
}

/// Names a key that has changed though it decides which samples each bucket has in an epoch, if one has.
const char* changed_epoch_key(const PlanOptions& old, const PlanOptions& now) {
  if (old.weights != now.weights) return "data.weights";
  if (old.bucket.edges != now.bucket.edges) return "bucket.edges";
  return old.bucket.count != now.bucket.count ? "bucket.count" : nullptr;
}

RunState repartition(Progress progress, const Plan& before, const sampling::LengthHistogram& old_histogram,
                     const PlanOptions& options, const sampling::LengthHistogram& histogram) {
  const PlanOptions& old = before.options;
  std::vector<int64_t> left = end_partition(progress, before, old_histogram);
  if (progress.closed_partitions.empty()) {
    // Between epochs, the buckets can be chosen for the new batch.
    progress.bucket_edges.clear();
  } else if (const char* key = changed_epoch_key(old, options)) {
    throw InputError(
        "{} can change only between epochs. Resume once more with the old value and --run.stop_after "
        "{}steps, and change it then.",
        key,
        before.schedule.steps_per_epoch() - ((progress.position.step + progress.batch_change.epochs_shift) %
                                             before.schedule.steps_per_epoch()));
  }
  Plan plan = Plan::make(options, histogram, progress);
  if (progress.closed_partitions.empty()) left = plan.buckets.count_samples(histogram);
  const int64_t steps_left = sum(plan.buckets.steps_per_epoch(left, plan.lanes));
  plan.schedule =
      plan.schedule.after_batch_change(before.schedule, progress.position.step, batch_growth(before, plan),
                                       progress.position.epoch, steps_left);
  progress.batch_change = plan.schedule.batch_change();
  progress.noise = {};

  std::string change =
      fmt::format("from {} {} {}; epoch {} has {} left, in {}", pluralize(before.lanes, "lane"),
                  old.batch.shared ? "sharing" : "of",
                  pluralize(old.batch.shared.value_or(old.batch.budget()), old.batch.unit()),
                  progress.position.epoch, pluralize(sum(left), "sample"), pluralize(steps_left, "step"));
  if (old.weights != options.weights) {
    change +=
        "; data.weights was " + (old.weights.empty() ? "1 for each" : config::values::write(old.weights));
  }
  if (progress.batch_change.ramp_steps > 0) {
    change += fmt::format("; the learning rate rises from {:.4g} over {}", progress.batch_change.lr,
                          pluralize(progress.batch_change.ramp_steps, "step"));
  }
  return {.progress = progress, .plan = plan, .batch_change_text = change};
}

}  // namespace

sampling::Sampler::Options Plan::sampler_options(int64_t rank, int64_t ranks) const {
  return {.seed = options.seed,
          .lanes = lanes,
          .local_lanes = split_range(lanes, rank, ranks),
          .agree = options.bucket.agree};
}

Plan Plan::make(const PlanOptions& options, const sampling::LengthHistogram& histogram,
                const Progress& progress) {
  const int64_t lanes = options.batch.lanes.value_or(1);
  const std::vector<int64_t>& edges = progress.bucket_edges;
  const sampling::Buckets buckets =
      edges.empty() ? sampling::choose_buckets(histogram, options.batch, options.bucket, lanes)
                    : sampling::Buckets(edges, options.batch);
  const std::vector<int64_t> counts = buckets.count_samples(histogram);
  return {.options = options,
          .lanes = lanes,
          .global_batch = options.batch.global_batch(),
          .buckets = buckets,
          .padding = buckets.padding(histogram),
          .batch_fill = buckets.fill(counts, lanes),
          .schedule = schedule::Schedule(options.schedule, options.scaling,
                                         sum(buckets.steps_per_epoch(counts, lanes)), progress.batch_change)};
}

std::vector<Warning> Plan::warnings() const {
  std::vector<Warning> found;
  if (batch_fill < sampling::kMinBatchFill) {
    found.push_back(make_warning("starved_batches",
                                 "the mean batch is only {:.0f}% full: there is too little data for {} and "
                                 "{}. Use a smaller batch, fewer lanes or a lower bucket.count.",
                                 100 * batch_fill, pluralize(lanes, "lane"),
                                 pluralize(buckets.size(), "bucket")));
  }
  if (schedule.ends_in_warmup()) {
    found.push_back(make_warning("warmup_too_long",
                                 "warmup takes {}, but the run has only {}, so the learning rate never "
                                 "reaches its peak. Shorten schedule.warmup.",
                                 pluralize(schedule.warmup_steps(), "step"), schedule.total_steps()));
  }
  return found;
}

RunState RunState::resume(const Progress& saved, const PlanOptions& old,
                          const sampling::LengthHistogram& old_histogram, const PlanOptions& options,
                          const sampling::LengthHistogram& histogram) {
  const Plan before = Plan::make(old, old_histogram, saved);
  RunState next = batches_alike(old, options)
                      ? RunState{.progress = saved, .plan = Plan::make(options, histogram, saved)}
                      : repartition(saved, before, old_histogram, options, histogram);

  if (batches_alike(old, options) && options.schedule.length != old.schedule.length) {
    next.plan.schedule = next.plan.schedule.after_length_change(before.schedule, saved.position.step);
    next.progress.batch_change = next.plan.schedule.batch_change();
  }

  // A run counts as finished only if it reached the end of the schedule that it was saved with.
  const int64_t step = saved.position.step;
  const bool steps_remain = step < next.plan.schedule.total_steps();
  if (step >= before.schedule.total_steps()) {
    const bool made_longer = steps_remain && (options.schedule.length != old.schedule.length ||
                                              options.scale.reference_batch != old.scale.reference_batch);
    next.finished = !made_longer && !saved.validation_due;
  } else if (!steps_remain) {
    throw InputError(
        "this schedule.length is {}, and the run has already taken {}. Give a longer one, or a new run.dir.",
        pluralize(std::max<int64_t>(next.plan.schedule.total_steps(), 0), "step"), with_commas(step));
  }
  return next;
}

}  // namespace dtrain::run
