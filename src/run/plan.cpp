#include "dtrain/run/plan.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain {

Sampler::Options Plan::sampler_options(int64_t rank, int64_t ranks) const {
  return {
      .seed = options.seed, .lanes = lanes, .mine = share(lanes, rank, ranks), .agree = options.bucket.agree};
}

Plan Plan::make(const PlanOptions& options, const Histogram& histogram, const Progress& progress) {
  const int64_t lanes = options.batch.lanes.value_or(1);
  const std::vector<int64_t>& edges = progress.bucket_edges;
  const Buckets buckets = edges.empty() ? choose_buckets(histogram, options.batch, options.bucket, lanes)
                                        : Buckets(edges, options.batch);
  const std::vector<int64_t> counts = buckets.count(histogram);
  return {.options = options,
          .lanes = lanes,
          .global_batch = lanes * options.batch.budget(),
          .buckets = buckets,
          .padding = buckets.padding(histogram),
          .fill = buckets.fill(counts, lanes),
          .schedule = Schedule(options.schedule, options.scaling, sum(buckets.steps(counts, lanes)),
                               progress.handover)};
}

std::vector<Warning> Plan::warnings() const {
  std::vector<Warning> found;
  if (fill < kStarvedFill) {
    found.push_back({.kind = "starved_batches",
                     .message = fmt::format(
                         "the mean batch is only {:.0f}% full: there is too little data for {} and {}. "
                         "Use a smaller batch, fewer lanes or a lower bucket.count.",
                         100 * fill, counted(lanes, "lane"), counted(buckets.size(), "bucket"))});
  }
  if (schedule.ends_in_warmup()) {
    found.push_back({.kind = "warmup_too_long",
                     .message = fmt::format(
                         "warmup takes {}, but the run has only {}, so the rate never reaches its peak. "
                         "Shorten schedule.warmup.",
                         counted(schedule.warmup_steps(), "step"), schedule.total_steps())});
  }
  return found;
}

}  // namespace dtrain
