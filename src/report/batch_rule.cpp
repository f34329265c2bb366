#include "rules.hpp"

namespace dtrain::report {
namespace {

/// Beyond twice the noise scale, doubling the batch saves under a sixth of the steps (McCandlish et al.
/// 2018).
constexpr double kTimesNoiseScale = 2;
/// With up to kFewLanes lanes, the batch is close to the recipe's own, so a larger multiple is allowed.
constexpr int64_t kFewLanes = 3;
constexpr double kTimesNoiseScaleIfFew = 10;
/// With no limit, a run is suspect if its batch is over kSafeRatio times the reference and leaves few steps.
constexpr double kSafeRatio = 4;
constexpr int64_t kTooFewSteps = 500;

/// Returns a sentence if the global batch is far above the gradient noise scale, and otherwise "".
std::string compare_with_noise(const RunLog& run) {
  const RunLog::Launch& launch = run.launches.back();
  std::vector<double> scales;
  std::vector<double> batches;
  for (const RunLog::StepEvent& logged : run.steps) {
    if (logged.at.step <= std::max(launch.first_step, run.end().step / 2) || !(logged.count > 0)) continue;
    // A step has no noise scale while noise swamps the gradient, so count a missing one as infinite.
    scales.push_back(std::isfinite(logged.noise_scale) ? logged.noise_scale : INFINITY);
    batches.push_back(logged.count / static_cast<double>(logged.steps));
  }
  const double scale = median(scales);
  const double batch = median(batches);
  const bool is_few = launch.lanes <= kFewLanes && !(launch.scale > kFewLanes);
  if (!(batch > (is_few ? kTimesNoiseScaleIfFew : kTimesNoiseScale) * scale)) return "";
  return fmt::format(
      "The global batch averages {}, but the gradient noise scale is only {}: the lanes' gradients mostly "
      "repeat each other.",
      pluralize(std::llround(batch), run.traits.loss_unit), with_commas(std::llround(scale)));
}

}  // namespace

std::optional<Finding> batch_too_large(const RunLog& run) {
  const RunLog::Launch& launch = run.launches.back();
  // The noise scale starts small and grows, so judge only a run that is at least half done.
  if (launch.lanes < 2 || 2 * run.end().step < launch.total_steps) return std::nullopt;
  std::string evidence = compare_with_noise(run);
  if (launch.max_batch == 0 && launch.scale > kSafeRatio && launch.total_steps < kTooFewSteps) {
    evidence += fmt::format(
        "{}With no limit, the global batch is {:.3g} times the reference batch, which leaves only {}.",
        evidence.empty() ? "" : " ", launch.scale, pluralize(launch.total_steps, "step"));
  }
  if (evidence.empty()) return std::nullopt;
  return Finding{
      .kind = "batch_too_large",
      .evidence = evidence,
      .cost =
          "A smaller batch may give a better model. One run cannot show whether it would, or by how much.",
      .remedy =
          "Measure the recipe's limit with dtrain probe, which also tries ways to raise it, and set "
          "scale.max_batch to that. Or keep the batch, and make up the steps with a longer schedule.length.",
      .keys = {"scale.max_batch", "schedule.length"},
      .seconds = run.end().seconds};
}

}  // namespace dtrain::report
