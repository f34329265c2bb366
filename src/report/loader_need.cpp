#include "dtrain/report/loader_need.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain {
namespace {

/// A cap on the estimate: with small images, launching kernels bounds the step time, not the pixel count.
constexpr double kHighestRate = 20'000;

}  // namespace

std::optional<LoaderNeed> LoaderNeed::measured(const Record& run) {
  const Record::Launch& launch = run.timed_launch();
  if (launch.device != "cuda" || !launch.by_rank || run.end().step == 0) return std::nullopt;
  const PhaseSeconds mean = launch.account.mean();
  const double busy = mean[Phase::compute] + mean[Phase::reduce] + mean[Phase::update];
  const double loading = launch.account.load().seconds;
  const double samples =
      run.end().samples / static_cast<double>(run.end().step) * static_cast<double>(launch.account.steps);
  const bool is_timed = busy > 0 && loading > 0 && samples > 0;
  if (!is_timed) return std::nullopt;
  return LoaderNeed{.core_rate = samples / loading,
                    .gpu_rate = samples / static_cast<double>(launch.ranks) / busy};
}

LoaderNeed LoaderNeed::estimated(double core_rate, const ReferenceModel& reference, int64_t image_size) {
  const double rate = reference.rate * std::pow(reference.image_size / static_cast<double>(image_size), 2);
  return {.core_rate = core_rate, .gpu_rate = std::min(rate, kHighestRate), .estimated_for = reference.model};
}

int64_t LoaderNeed::workers() const {
  return std::max<int64_t>(std::llround(std::ceil(gpu_rate / core_rate)), 1);
}

std::string LoaderNeed::text() const {
  return fmt::format(
      "a core loads {0} samples/s, and a GPU takes {1} ({2}). Give each GPU {3} cores, with data.workers {4} "
      "and data.prefetch at least {4}",
      with_commas(std::llround(core_rate)), with_commas(std::llround(gpu_rate)),
      estimated_for.empty() ? "as the run measured" : "an estimate, for " + estimated_for + " on an H100",
      cores(), workers());
}

Json LoaderNeed::to_json() const {
  return {{"core_samples_per_s", core_rate},
          {"gpu_samples_per_s", gpu_rate},
          {"estimated", !estimated_for.empty()},
          {"workers", workers()},
          {"cores", cores()}};
}

}  // namespace dtrain
