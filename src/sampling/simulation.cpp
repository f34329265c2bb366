#include "dtrain/sampling/simulation.hpp"

namespace dtrain::sampling {

EpochSimulation EpochSimulation::run(const BucketIndex& index, const Buckets& buckets,
                                     const Sampler::Options& options, int64_t ranks,
                                     std::span<const int32_t> lengths, const BatchConfig& batch,
                                     const std::function<int64_t(int64_t, int64_t)>& padded) {
  Sampler sampler(index, buckets, options);
  const int64_t steps = sum(buckets.steps_per_epoch(index.totals(), options.lanes));
  double real_total = 0;
  double padded_total = 0;
  double busy = 0;
  double spent = 0;
  double same = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const StepPlan plan = sampler.next();
    double slowest = 0;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const Range own = split_range(options.lanes, rank, ranks);
      double work = 0;
      for (const LanePlan& lane : std::span(plan.lanes).subspan(own.begin, own.size())) {
        int64_t longest = 0;
        for (const int64_t sample : lane.samples) {
          real_total += lengths[sample];
          longest = std::max<int64_t>(longest, lengths[sample]);
        }
        const int64_t length = padded(longest, lane.bucket);
        padded_total += static_cast<double>(length * std::ssize(lane.samples));
        work += batch.cost(length) * static_cast<double>(lane.samples.size());
      }
      busy += work;
      slowest = std::max(slowest, work);
    }
    spent += slowest * static_cast<double>(ranks);
    if (std::ranges::count(plan.lanes, plan.lanes[0].bucket, &LanePlan::bucket) == options.lanes) ++same;
  }
  return {.padding = 1 - (real_total / padded_total),
          .waiting = std::max(1 - (busy / spent), 0.0),
          .same_bucket = same / static_cast<double>(steps),
          .padded_tokens = padded_total / static_cast<double>(steps * ranks)};
}

}  // namespace dtrain::sampling
