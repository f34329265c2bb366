// sampler-rate SAMPLES LANES mixed|unmixed: prints the time and memory that one rank's sampler uses, as JSON.
#include <fmt/format.h>

#include <string>

#include "dtrain/core/json.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/sampling/sampler.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain {
namespace {

constexpr int64_t kShards = 1000;
constexpr int64_t kBuckets = 20;
constexpr int64_t kSteps = 2000;

Json measure(int64_t samples, int64_t lanes, bool mixed) {
  const int64_t in_bucket = samples / kShards / kBuckets;
  const sampling::BucketIndex index{.counts = std::vector(kShards, std::vector(kBuckets, in_bucket)),
                                    .datasets = {{.mixed = mixed}},
                                    .buckets_of = [&](int64_t) {
                                      std::vector<int16_t> buckets(in_bucket * kBuckets);
                                      for (size_t i = 0; i < buckets.size(); ++i) {
                                        buckets[i] = static_cast<int16_t>(i % kBuckets);
                                      }
                                      return buckets;
                                    }};
  std::vector<int64_t> edges;
  for (int64_t bucket = 1; bucket <= kBuckets; ++bucket) edges.push_back(5 * bucket);

  const Stopwatch partitioning;
  sampling::Sampler sampler(index, sampling::Buckets(edges, {.tokens = 1024}),
                            {.lanes = lanes, .local_lanes = {.begin = lanes / 2, .end = (lanes / 2) + 1}});
  const double partition_seconds = partitioning.seconds();
  int64_t steps = 0;
  double seconds = 0;
  for (; steps < kSteps; ++steps) {
    const Stopwatch step;
    if (sampler.next().position.epoch > 0) break;
    seconds += step.seconds();
  }
  return {{"deal_s", partition_seconds},
          {"step_s", seconds / static_cast<double>(steps)},
          {"memory_mb", telemetry::peak_memory_mb()}};
}

}  // namespace
}  // namespace dtrain

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  fmt::print(
      "{}\n",
      dtrain::measure(std::stoll(words.at(0)), std::stoll(words.at(1)), words.at(2) == "mixed").dump());
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
