#include "dtrain/report/loader_sizing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/units.hpp"
#include "dtrain/telemetry/eta.hpp"

namespace dtrain::report {

std::optional<LoaderSizing> LoaderSizing::measured(const RunLog& run) {
  const RunLog::Launch& launch = run.timed_launch();
  if (launch.device != "cuda" || !launch.has_rank_times || run.end().step == 0) return std::nullopt;
  const telemetry::PhaseSeconds mean = launch.times.mean();
  const double busy = mean[Phase::compute] + mean[Phase::reduce] + mean[Phase::update];
  const double loading = launch.times.loader_totals().seconds;
  const double samples =
      run.end().samples / static_cast<double>(run.end().step) * static_cast<double>(launch.times.steps);
  const bool is_timed = busy > 0 && loading > 0 && samples > 0;
  if (!is_timed) return std::nullopt;
  return LoaderSizing{.core_rate = samples / loading,
                      .gpu_rate = samples / static_cast<double>(launch.ranks) / busy};
}

LoaderSizing LoaderSizing::estimated(double core_rate, const ReferenceModel& reference, int64_t image_size) {
  // The estimate is capped: with small images, launching kernels bounds the step time, not the pixel count.
  constexpr double kHighestRate = 20'000;
  const double rate = reference.rate * std::pow(reference.image_size / static_cast<double>(image_size), 2);
  return {.core_rate = core_rate, .gpu_rate = std::min(rate, kHighestRate), .estimated_for = reference.model};
}

int64_t LoaderSizing::workers() const {
  return std::max<int64_t>(std::llround(std::ceil(gpu_rate / core_rate)), 1);
}

std::string LoaderSizing::text() const {
  return fmt::format(
      "a core loads {0} samples/s, and a GPU takes {1} ({2}). Give each GPU {3} cores, with data.workers {4} "
      "and data.prefetch at least {4}",
      telemetry::rate_text(core_rate), telemetry::rate_text(gpu_rate),
      estimated_for.empty() ? "as the run measured" : "an estimate, for " + estimated_for + " on an H100",
      cores(), workers());
}

Json LoaderSizing::to_json() const {
  return {{"core_samples_per_s", core_rate},
          {"gpu_samples_per_s", gpu_rate},
          {"estimated", !estimated_for.empty()},
          {"workers", workers()},
          {"cores", cores()}};
}

}  // namespace dtrain::report
