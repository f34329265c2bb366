#include "rules.hpp"

namespace dtrain::report {
namespace {

/// The loss is averaged over windows of at least kMinWindowSteps steps, and about kMaxWindows at most.
constexpr int64_t kMinWindowSteps = 20;
constexpr int64_t kMaxWindows = 200;
/// A loss that has not fallen counts as a problem only after this many steps.
constexpr int64_t kStepsToLearn = 200;
constexpr double kRunawayShare = 0.25;
/// A batch is too large beyond twice the noise scale, where it needs three times a small batch's samples.
constexpr double kTimesNoiseScale = 2;
/// With up to kFewLanes lanes, the batch is close to the recipe's own, so a larger multiple is allowed.
constexpr int64_t kFewLanes = 3;
constexpr double kTimesNoiseScaleIfFew = 10;

/// The training loss, with the noise of single steps averaged out.
struct LossCurve {
  struct Window {
    int64_t step = 0;
    double loss = 0;
    double lr = 0;
  };

  explicit LossCurve(const RunLog& run) {
    const int64_t least = std::max(kMinWindowSteps, run.end().step / kMaxWindows);
    std::vector<Window> windows;
    double sum = 0;
    int64_t steps = 0;
    for (const RunLog::StepEvent& logged : run.steps) {
      if (!std::isfinite(logged.loss)) continue;
      sum += logged.loss * static_cast<double>(logged.steps);
      steps += logged.steps;
      if (steps < least) continue;
      windows.push_back({.step = logged.at.step, .loss = sum / static_cast<double>(steps), .lr = logged.lr});
      sum = 0;
      steps = 0;
    }
    if (windows.empty()) return;
    const double early = windows.front().loss;
    first = std::isfinite(run.first_loss) ? run.first_loss : early;
    // An untrained classifier has much the same loss on any batch, but a regression's first batch may be
    // unusually easy. For such tasks, raise `first` to the first window's mean, by at most tenfold.
    if (run.traits.first_loss_varies && first > 0) first = std::clamp(early, first, 10 * first);
    lowest = std::ranges::min(windows, {}, &Window::loss);
    std::vector<double> late;
    std::vector<double> changes;
    for (size_t i = 0; i < windows.size(); ++i) {
      if (windows.size() - i <= std::max<size_t>(windows.size() / 10, 2)) late.push_back(windows[i].loss);
      if (i > 0) changes.push_back(std::abs(windows[i].loss - windows[i - 1].loss));
    }
    recent = median(late);
    noise = median(changes);
    falls_slowly = early - recent > 4 * noise &&
                   std::ranges::max(windows, {}, &Window::loss).loss < first + (0.05 * std::abs(first));
  }

  double first = NAN;
  Window lowest{.loss = NAN};
  double recent = NAN;
  /// The median change in the loss from one window to the next.
  double noise = NAN;
  /// Whether the loss has fallen by more than its noise, and has never risen much above its first value.
  bool falls_slowly = false;
};

Finding costing_whole_run(const RunLog& run, Finding finding) {
  finding.seconds = run.end().seconds;
  finding.cost =
      fmt::format("This may have wasted the whole run, which has taken {}.", duration_text(finding.seconds));
  return finding;
}

std::string signs_of_divergence(const RunLog& run, const LossCurve& curve) {
  int64_t skipped = 0;
  for (const RunLog::StepEvent& logged : run.steps) skipped += logged.skipped;
  const int64_t steps = run.end().step;
  const RunLog::Launch& last = run.launches.back();
  if (last.error.find("in a row were not finite") != std::string::npos) {
    return fmt::format("After step {}, the loss or its gradient stopped being finite, which ended the run.",
                       with_commas(steps));
  }
  if (skipped >= 10 && 10 * skipped >= steps) {
    return fmt::format("{} of {} were skipped because the loss or its gradient was not finite.",
                       with_commas(skipped), pluralize(steps, "step"));
  }
  const double rise = curve.recent - curve.lowest.loss;
  const double gain = curve.first - curve.lowest.loss;
  // Pretrained weights may have little left to learn, so their loss need not fall.
  const bool should_have_fallen = run.config_value("model.init").empty() &&
                                  run.config_value("model.file").empty() &&
                                  steps >= std::max(kStepsToLearn, 2 * last.warmup_steps);
  // If the peak learning rate is too high, the loss bottoms out during warmup and never gets that low again.
  const bool fell_only_at_first = should_have_fallen &&
                                  curve.lowest.step <= std::max(last.warmup_steps, steps / 4) &&
                                  rise > std::max(gain / 20, 2 * curve.noise);
  if (gain > 0 &&
      (fell_only_at_first || rise > std::max({gain / 5, std::abs(curve.lowest.loss) / 5, 4 * curve.noise}))) {
    return fmt::format(
        "The training loss was down to {:.3g} at step {}, with a learning rate of {:.3g}, and has since "
        "risen to {:.3g}.",
        curve.lowest.loss, with_commas(curve.lowest.step), curve.lowest.lr, curve.recent);
  }
  if (curve.first > 0 && curve.recent > 3 * curve.first) {
    return fmt::format("The training loss has risen from {:.3g} to {:.3g}.", curve.first, curve.recent);
  }
  if (should_have_fallen && curve.first - curve.recent < 0.05 * std::abs(curve.first)) {
    return fmt::format("The training loss began at {:.3g}, and after {} is still {:.3g}.", curve.first,
                       pluralize(steps, "step"), curve.recent);
  }
  return "";
}

std::optional<Finding> diverged(const RunLog& run, const LossCurve& curve) {
  const std::string evidence = signs_of_divergence(run, curve);
  if (evidence.empty()) return std::nullopt;
  const auto is_all_skipped = [](const RunLog::StepEvent& logged) { return logged.skipped >= logged.steps; };
  if (!run.steps.empty() && std::ranges::all_of(run.steps, is_all_skipped)) {
    return costing_whole_run(
        run,
        {.kind = "diverged",
         .evidence = evidence,
         .remedy = "No step has changed the weights, so the learning rate is not the cause. Look for NaNs "
                   "or huge values in data.train with dtrain-shard verify and dtrain inspect, and then in "
                   "the model's first weights.",
         .keys = {"data.train"}});
  }
  const RunLog::Launch& last = run.launches.back();
  Finding finding{
      .kind = "diverged",
      .evidence = evidence,
      .remedy = fmt::format("The likeliest cause is too high a learning rate, which peaks at {:.3g}: start "
                            "again with a tenth of optim.lr, a longer schedule.warmup, or optim.clip.",
                            last.peak_lr),
      .keys = {"optim.lr", "schedule.warmup", "optim.clip"}};
  if (curve.falls_slowly && curve.recent - curve.lowest.loss < 4 * curve.noise && last.error.empty()) {
    finding.remedy = fmt::format(
        "The loss is falling, but far too slowly: start again with ten times optim.lr, which peaks at "
        "{:.3g}.",
        last.peak_lr);
    finding.keys = {"optim.lr"};
  } else if (last.scale > 1) {
    finding.remedy += fmt::format(
        " The global batch is {:.3g} times scale.reference_batch, and scale.rule sets how the learning rate "
        "grows with it.",
        last.scale);
    finding.keys.insert(finding.keys.end(), {"scale.reference_batch", "scale.rule"});
  }
  finding.remedy += " If that changes nothing, look at the data with dtrain inspect.";
  return costing_whole_run(run, finding);
}

/// Returns the last validation if it `fails` and the failure looks lasting: the run has finished, or it is
/// well past warmup and the previous validation failed too. An early model may fail any single validation.
template <class Test>
const RunLog::Validation* lasting_failure(const RunLog& run, Test fails) {
  const std::vector<const RunLog::Validation*> all = run.main_validations();
  if (all.empty() || !fails(*all.back())) return nullptr;
  const bool past_warmup = all.back()->at.step > 2 * run.launches.back().warmup_steps;
  return run.status == "finished" || (all.size() > 1 && past_warmup && fails(*all.rbegin()[1])) ? all.back()
                                                                                                : nullptr;
}

std::optional<Finding> runaway_decoding(const RunLog& run) {
  const RunLog::Validation* last = lasting_failure(
      run, [](const RunLog::Validation& one) { return one.score("cut_short") >= kRunawayShare; });
  if (last == nullptr) return std::nullopt;
  Finding finding{
      .kind = "runaway_decoding",
      .evidence = fmt::format("At step {}, {} of the decoded outputs ran to the length limit without ending, "
                              "in a validation that took {}.",
                              with_commas(last->at.step), percent_text(last->score("cut_short")),
                              duration_text(last->duration)),
      .remedy = "The model has not learnt to stop: train it for a longer schedule.length, or tune optim.lr.",
      .keys = {"schedule.length", "optim.lr"}};
  if (run.traits.is_like_sgd) {
    finding.remedy =
        "Transformers learn badly under SGD: set optim.name to adamw, with an optim.lr near 0.001.";
    finding.keys = {"optim.name", "optim.lr"};
  }
  finding.remedy += " If the targets really are that long, raise decode.max_ratio.";
  finding.keys.emplace_back("decode.max_ratio");
  return costing_whole_run(run, finding);
}

/// Returns how far a validation's score is from a perfect one.
double error_of(const RunLog& run, const RunLog::Validation& validation) {
  const double score = validation.score(run.metric);
  return run.higher_is_better ? (run.metric == "bleu" ? 100 : 1) - score : score;
}

std::optional<Finding> never_generalised(const RunLog& run, const LossCurve& curve) {
  const double gain = curve.first - curve.recent;
  if (!(gain > std::abs(curve.first) / 2)) return std::nullopt;
  const auto fails = [&](const RunLog::Validation& one) {
    return curve.first - one.score("loss") < gain / 5;
  };
  const RunLog::Validation* last = lasting_failure(run, fails);
  // Require that every validation failed: a good model's loss can also climb late, as it grows overconfident.
  const auto all_fail =
      std::ranges::all_of(run.main_validations(), [&](const RunLog::Validation* one) { return fails(*one); });
  if (last == nullptr || !all_fail) return std::nullopt;
  const std::string score =
      run.metric == "loss" ? "" : fmt::format(", with {} {:.3g}", run.metric, last->score(run.metric));
  return costing_whole_run(
      run, {.kind = "not_generalising",
            .evidence = fmt::format(
                "The training loss fell from {:.3g} to {:.3g}, but the validation loss is {:.3g}{}.",
                curve.first, curve.recent, last->score("loss"), score),
            .remedy = "Check that the labels of data.valid belong to its samples, and that it was made as "
                      "data.train was (dtrain-shard --like; dtrain inspect shows what the model gets). If "
                      "both hold, the model has memorised the training set, and needs more data.",
            .keys = {"data.valid", "data.train"}});
}

std::optional<Finding> overfitted(const RunLog& run, const LossCurve& curve) {
  const RunLog::Validation* best = run.best();
  if (best == nullptr || !(error_of(run, *best) > 0)) return std::nullopt;
  const RunLog::Validation* last = lasting_failure(run, [&](const RunLog::Validation& one) {
    return one.at.step > best->at.step &&
           one.score("loss") > std::max(1.25 * best->score("loss"), 2 * curve.recent) &&
           error_of(run, one) > 1.2 * error_of(run, *best);
  });
  if (last == nullptr) return std::nullopt;
  const double lost = last->at.seconds - best->at.seconds;
  if (lost < run.end().seconds / 4) return std::nullopt;
  Finding finding{
      .kind = "not_generalising",
      .evidence = fmt::format("The training loss is down to {:.3g}, but validation's {} was best at step {}, "
                              "with {:.3g}, and is now {:.3g}.",
                              curve.recent, run.metric, with_commas(best->at.step), best->score(run.metric),
                              last->score(run.metric)),
      .cost = fmt::format("The {} since then made the model worse; best.h5 has the best weights.",
                          duration_text(lost)),
      .remedy = "Stop early with valid.patience, or regularise the model with optim.weight_decay",
      .keys = {"valid.patience", "optim.weight_decay"},
      .seconds = lost};
  // A user's own model has its dropout built in.
  if (run.config_value("model.file").empty()) {
    finding.remedy += " or model.dropout";
    finding.keys.emplace_back("model.dropout");
  }
  finding.remedy += '.';
  return finding;
}

std::optional<Finding> batch_too_large(const RunLog& run) {
  const RunLog::Launch& launch = run.launches.back();
  // The noise scale starts small and grows, so judge only a run that is at least half done.
  const int64_t last = run.end().step;
  if (launch.lanes < 2 || 2 * last < launch.total_steps) return std::nullopt;
  std::vector<double> scales;
  std::vector<double> batches;
  for (const RunLog::StepEvent& logged : run.steps) {
    if (logged.at.step <= std::max(launch.first_step, last / 2) || !(logged.count > 0)) continue;
    // A step has no noise scale while noise swamps the gradient, so count a missing one as infinite.
    scales.push_back(std::isfinite(logged.noise_scale) ? logged.noise_scale : INFINITY);
    batches.push_back(logged.count / static_cast<double>(logged.steps));
  }
  const double scale = median(scales);
  const double batch = median(batches);
  const bool is_few = launch.lanes <= kFewLanes && !(launch.scale > kFewLanes);
  if (!(batch > (is_few ? kTimesNoiseScaleIfFew : kTimesNoiseScale) * scale)) return std::nullopt;
  // By McCandlish et al., the samples needed grow as 1 + batch / scale. Compare with a batch equal to the
  // noise scale, for which that factor is 2.
  const double wasted = 1 - (2 / (1 + (batch / scale)));
  return Finding{
      .kind = "batch_too_large",
      .evidence = fmt::format(
          "The global batch averages {}, but the gradient noise scale is only {}: the lanes' gradients "
          "mostly repeat each other.",
          pluralize(std::llround(batch), run.traits.loss_unit), with_commas(std::llround(scale))),
      .cost = fmt::format("A batch the size of the noise scale would need about {} less data for the same "
                          "model, which is {} of this run.",
                          percent_text(wasted), duration_text(wasted * run.end().seconds)),
      .remedy = fmt::format(
          "Make the global batch {:.0f} times smaller, with fewer nodes, fewer batch.lanes or a smaller "
          "batch for each lane. Or keep the batch, and make up the steps with a longer schedule.length.",
          std::min({batch / scale, static_cast<double>(launch.global_batch), 16.0})),
      .keys = {"batch.lanes", "schedule.length"},
      .seconds = wasted * run.end().seconds};
}

}  // namespace

std::vector<Finding> learning_findings(const RunLog& run) {
  const LossCurve curve(run);
  const std::optional<Finding> runaway = runaway_decoding(run);
  // A Transformer that hardly learns under SGD needs another optimizer more than another learning rate.
  if (runaway && run.traits.is_like_sgd && curve.recent <= curve.first) return {*runaway};
  for (const auto& cause : {diverged(run, curve), runaway, never_generalised(run, curve)}) {
    if (cause) return {*cause};
  }
  std::vector<Finding> findings;
  for (const auto& finding : {overfitted(run, curve), batch_too_large(run)}) {
    if (finding) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace dtrain::report
