#include "dtrain/core/text.hpp"
#include "rules.hpp"

namespace dtrain::report {
namespace {

/// Forward and backward must take this share of the steps' time.
constexpr double kComputeShare = 0.6;
constexpr size_t kLayersNamed = 3;
/// A smaller gain in one timed batch may be noise.
constexpr double kClearSpeedUp = 1.15;
/// Below this share of the peak, multiplies are not what takes the time.
constexpr double kLowShareOfPeak = 0.25;

std::string flops_text(double flops) {
  return flops < 1e12 ? fmt::format("{:.3g} GFLOP/s", flops / 1e9)
                      : fmt::format("{:.3g} TFLOP/s", flops / 1e12);
}

/// Adds what the profile shows. The whole run computes for `computing` seconds.
void explain_profile(const RunLog& run, const RunLog::Profile& profile, double computing, Finding& finding) {
  const telemetry::TimeBreakdown& times = run.timed_launch().times;
  const double rank_seconds = times.mean()[Phase::compute] * static_cast<double>(times.ranks.size());
  const double flops = profile.flops_per_token * times.loader_totals().padded_tokens / rank_seconds;
  const double of_peak = flops / profile.peak_flops;
  if (of_peak > 0) {
    finding.evidence +=
        fmt::format(" A rank does {}, which is {} of the {} of a large matrix multiply there.",
                    flops_text(flops), percent_text(of_peak), flops_text(profile.peak_flops));
  }
  std::vector<std::string> layers;
  for (const auto& [name, share] : profile.layers) {
    if (layers.size() < kLayersNamed) {
      layers.push_back(fmt::format("{} ({})", excerpt(name), percent_text(share)));
    }
  }
  if (!layers.empty()) finding.evidence += fmt::format(" The costliest layers are {}.", join(layers, ", "));

  if (profile.bf16_speed_up >= kClearSpeedUp) {
    finding.remedy +=
        fmt::format("With run.precision bf16, a batch ran {:.2g} times as fast, which would save {}. ",
                    profile.bf16_speed_up, duration_text(computing * (1 - (1 / profile.bf16_speed_up))));
    finding.keys.emplace_back("run.precision");
  } else if (profile.bf16_speed_up > 0) {
    finding.remedy +=
        fmt::format("A batch in bf16 ran {:.2g} times as fast, so that precision would not help. ",
                    profile.bf16_speed_up);
  }
  if (of_peak >= kLowShareOfPeak) {
    const bool is_built_in = run.config_value("model.file").empty();
    finding.remedy +=
        fmt::format("Half the {} has about a quarter of the multiplies, and would save at most {}. ",
                    is_built_in ? "model.width" : "width", duration_text(0.75 * computing));
    if (is_built_in) finding.keys.emplace_back("model.width");
  } else if (of_peak > 0) {
    finding.remedy +=
        "So far below the peak, a narrower model saves little; fewer layers, or a larger batch in each lane, "
        "save more. ";
  }
}

/// Adds what more nodes would buy, for a run whose steps take `training` seconds in all.
void advise_on_nodes(const RunLog::Launch& launch, double training, Finding& finding) {
  const double room = static_cast<double>(launch.max_batch) / static_cast<double>(launch.global_batch);
  finding.keys.emplace_back("scale.max_batch");
  if (launch.most_nodes > 0 && launch.most_nodes < 2 * launch.nodes) {
    finding.remedy += fmt::format(
        "No more than {} can share the global batch, unless dtrain probe finds that scale.max_batch can "
        "rise.",
        pluralize(launch.most_nodes, "node"));
    return;
  }
  finding.remedy += fmt::format("Twice the nodes would at best take {}", duration_text(training / 2));
  if (launch.max_batch == 0) {
    finding.remedy += ", and dtrain probe measures what scale.max_batch keeps the model as good";
  } else if (room >= 2) {
    finding.remedy +=
        fmt::format(", and scale.max_batch has room for {:.0f} times this global batch", std::floor(room));
  } else {
    finding.remedy += ", with smaller lanes, unless dtrain probe finds that scale.max_batch can rise";
  }
  finding.remedy += "; dtrain plan --from estimates the time.";
}

}  // namespace

std::optional<Finding> compute_bound(const RunLog& run) {
  const RunLog::Launch& launch = run.timed_launch();
  const telemetry::PhaseSeconds mean = launch.times.mean();
  const double launches_in_run =
      static_cast<double>(launch.total_steps) / static_cast<double>(launch.times.steps);
  const double training = mean.step_total() * launches_in_run;
  const double share = mean[Phase::compute] / mean.step_total();
  if (launch.times.steps < 2 || !(training >= kLongRunSeconds && share >= kComputeShare)) return std::nullopt;

  Finding finding{
      .kind = "compute_bound",
      .evidence = fmt::format("Nothing else holds this run back: forward and backward take {} of each step.",
                              percent_text(share)),
      .cost = fmt::format("At this speed, the run's {} take {}.", pluralize(launch.total_steps, "step"),
                          duration_text(training)),
      .seconds = mean[Phase::compute]};
  if (launch.profile) explain_profile(run, *launch.profile, share * training, finding);
  advise_on_nodes(launch, training, finding);
  return finding;
}

}  // namespace dtrain::report
