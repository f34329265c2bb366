#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/run/plan.hpp"

namespace dtrain {
namespace {

bool deals_alike(const PlanOptions& a, const PlanOptions& b) {
  const auto keys = [](const PlanOptions& options) {
    return std::tie(options.batch.lanes, options.batch.size, options.batch.tokens, options.batch.seconds,
                    options.batch.quadratic, options.bucket.count, options.bucket.edges, options.bucket.agree,
                    options.seed);
  };
  return keys(a) == keys(b);
}

/// Closes the deal in hand, and returns the samples that the epoch has left in each bucket.
std::vector<int64_t> close_deal(Progress& progress, const Plan& plan, const Histogram& histogram) {
  std::vector<int64_t> totals = plan.buckets.count(histogram);
  const Deal deal = Sampler::close_deal(totals, plan.buckets, plan.sampler_options(0, 1), progress.position,
                                        progress.closed_deals);
  if (deal.steps > 0) progress.closed_deals.push_back(deal);
  std::vector<int64_t> left = left_after(progress.closed_deals, totals);
  if (sum(left) > 0) return left;
  progress.move_to({.step = progress.position.step, .epoch = progress.position.epoch + 1});
  return totals;
}

/// How many times more data a step takes. In one unit that is exact; across units, epochs tell.
double growth_of(const Plan& before, const Plan& after) {
  const BatchConfig& old = before.options.batch;
  const BatchConfig& now = after.options.batch;
  if (old.unit() == now.unit() && old.quadratic == now.quadratic) {
    return static_cast<double>(after.global_batch) / static_cast<double>(before.global_batch);
  }
  return static_cast<double>(before.schedule.steps_per_epoch()) /
         static_cast<double>(after.schedule.steps_per_epoch());
}

Continuation deal_again(Progress progress, const Plan& before, const PlanOptions& options,
                        const Histogram& histogram) {
  const PlanOptions& old = before.options;
  std::vector<int64_t> left = close_deal(progress, before, histogram);
  if (progress.closed_deals.empty()) {
    // Between epochs, the buckets can be chosen for the new batch.
    progress.bucket_edges.clear();
  } else if (old.bucket.count != options.bucket.count || old.bucket.edges != options.bucket.edges) {
    throw InputError(
        "bucket.{} can change only between epochs. Resume once more with the old value and "
        "--run.stop_after {}steps, and change it then.",
        old.bucket.edges == options.bucket.edges ? "count" : "edges",
        before.schedule.steps_per_epoch() -
            ((progress.position.step + progress.handover.epochs_shift) % before.schedule.steps_per_epoch()));
  }
  Plan plan = Plan::make(options, histogram, progress);
  if (progress.closed_deals.empty()) left = plan.buckets.count(histogram);
  const int64_t steps_left = sum(plan.buckets.steps(left, plan.lanes));
  plan.schedule = plan.schedule.after(before.schedule, progress.position.step, growth_of(before, plan),
                                      progress.position.epoch, steps_left);
  progress.handover = plan.schedule.handover();
  progress.noise = {};

  std::string change =
      fmt::format("from {} of {}; epoch {} has {} left, in {}", counted(before.lanes, "lane"),
                  counted(old.batch.budget(), old.batch.unit()), progress.position.epoch,
                  counted(sum(left), "sample"), counted(steps_left, "step"));
  if (progress.handover.ramp_steps > 0) {
    change += fmt::format("; the rate rises from {:.4g} over {}", progress.handover.lr,
                          counted(progress.handover.ramp_steps, "step"));
  }
  return {.progress = progress, .plan = plan, .change = change};
}

}  // namespace

Continuation Continuation::make(const Progress& saved, const PlanOptions& old, const PlanOptions& options,
                                const Histogram& histogram) {
  const Plan before = Plan::make(old, histogram, saved);
  Continuation next = deals_alike(old, options)
                          ? Continuation{.progress = saved, .plan = Plan::make(options, histogram, saved)}
                          : deal_again(saved, before, options, histogram);

  // Only a run that came to the end of its own schedule may be called finished.
  const int64_t step = saved.position.step;
  const bool steps_remain = step < next.plan.schedule.total_steps();
  if (step >= before.schedule.total_steps()) {
    const bool made_longer = steps_remain && (options.schedule.length != old.schedule.length ||
                                              options.scale.reference_batch != old.scale.reference_batch);
    next.finished = !made_longer && !saved.validation_due;
  } else if (!steps_remain) {
    throw InputError(
        "this schedule.length is {}, and the run has already taken {}. Give a longer one, or a new run.dir.",
        counted(std::max<int64_t>(next.plan.schedule.total_steps(), 0), "step"), with_commas(step));
  }
  return next;
}

}  // namespace dtrain
