#include "loss_curve.hpp"
#include "rules.hpp"

namespace dtrain::report {
namespace {

constexpr double kRunawayShare = 0.25;
/// A loss that has fallen by less than kNoFall of its first value has not moved. One that has fallen by less
/// than kSmallFall or kHalfFall counts as stuck only together with another sign.
constexpr double kNoFall = 0.05;
constexpr double kSmallFall = 0.25;
constexpr double kHalfFall = 0.5;
/// A score whose error is above this is that of a model that gets nothing right.
constexpr double kHopelessError = 0.98;

Finding costing_whole_run(const RunLog& run, Finding finding) {
  finding.seconds = run.end().seconds;
  finding.cost =
      fmt::format("This may have wasted the whole run, which has taken {}.", duration_text(finding.seconds));
  return finding;
}

/// Whether the run has had enough steps at its full learning rate for its loss to fall, or has finished.
bool has_had_time(const RunLog& run) {
  constexpr int64_t kStepsToLearn = 200;
  if (run.end().step < run.first_step() + kStepsToLearn) return false;
  return run.status == "finished" || run.end().step >= 2 * run.launches.back().warmup_steps;
}

bool has_random_start(const RunLog& run) {
  return run.first_step() == 0 && run.config_value("model.init").empty() &&
         run.config_value("model.file").empty();
}

/// Pretrained weights may have little left to learn, so their loss need not fall. Those of a user's model
/// count as untrained if they begin no better than a guess.
bool should_have_fallen(const RunLog& run, const LossCurve& curve) {
  return has_had_time(run) &&
         (has_random_start(run) || curve.first > 0.9 * run.launches.front().guessing_loss);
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
  // If the peak learning rate is too high, the loss bottoms out during warmup and never gets that low again.
  const bool fell_only_at_first = should_have_fallen(run, curve) &&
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
  if (should_have_fallen(run, curve) && curve.fall() < kNoFall && curve.highest.loss > 1.5 * curve.first &&
      curve.highest.loss - curve.first > 4 * curve.noise) {
    return fmt::format(
        "The training loss rose from {:.3g} to {:.3g} by step {}, and has only come back to {:.3g}.",
        curve.first, curve.highest.loss, with_commas(curve.highest.step), curve.recent);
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
  if (last.scale > 1) {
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

const RunLog::Validation* lasting_runaway(const RunLog& run) {
  return lasting_failure(
      run, [](const RunLog::Validation& one) { return one.score("cut_short") >= kRunawayShare; });
}

std::optional<Finding> runaway_decoding(const RunLog& run) {
  const RunLog::Validation* last = lasting_runaway(run);
  if (last == nullptr) return std::nullopt;
  return costing_whole_run(
      run,
      {.kind = "runaway_decoding",
       .evidence = fmt::format(
           "At step {}, {} of the decoded outputs ran to the length limit without ending, "
           "in a validation that took {}.",
           with_commas(last->at.step), percent_text(last->score("cut_short")), duration_text(last->duration)),
       .remedy = "The model has not learnt to stop: train it for a longer schedule.length, or tune optim.lr. "
                 "If the targets really are that long, raise decode.max_ratio.",
       .keys = {"schedule.length", "optim.lr", "decode.max_ratio"}});
}

/// BLEU and chrF go from 0 to 100, and the other bounded metrics from 0 to 1.
double full_score(const RunLog& run) { return run.metric == "bleu" || run.metric == "chrf" ? 100 : 1; }

/// Returns how far a validation's score is from a perfect one.
double error_of(const RunLog& run, const RunLog::Validation& validation) {
  const double score = validation.score(run.metric);
  return run.higher_is_better ? full_score(run) - score : score;
}

/// Returns the last validation if it and the one before show a model that gets nothing right.
const RunLog::Validation* lasting_nil_score(const RunLog& run) {
  // These metrics have no upper bound.
  if (std::ranges::count(std::array<std::string_view, 4>{"loss", "perplexity", "mae", "rmse"}, run.metric) >
      0) {
    return nullptr;
  }
  const double worst = full_score(run);
  return lasting_failure(
      run, [&](const RunLog::Validation& one) { return error_of(run, one) > kHopelessError * worst; });
}

bool predicts_tokens(const RunLog& run) { return run.traits.loss_unit.ends_with("token"); }

/// Whether the run has finished with a model that gets nothing right, and that fits its training data no
/// better. Such a loss may have fallen far, as CTC's does on the way to outputs that are all blank.
bool ended_on_plateau(const RunLog& run, const LossCurve& curve) {
  // A good model may still get no long sequence wholly right.
  if (run.status != "finished" || (predicts_tokens(run) && run.metric == "accuracy")) return false;
  const RunLog::Validation* nil = lasting_nil_score(run);
  return nil != nullptr && should_have_fallen(run, curve) && nil->score("loss") < 1.5 * curve.recent;
}

bool predicts_tokens_under_sgd(const RunLog& run) { return predicts_tokens(run) && run.traits.is_like_sgd; }

bool hardly_moves(const RunLog& run, const LossCurve& curve) {
  const double fall = curve.fall();
  if (!(fall < kHalfFall)) return false;
  const bool has_symptom = lasting_runaway(run) != nullptr;
  const bool has_wrong_optimizer = predicts_tokens_under_sgd(run);
  if (has_symptom && has_wrong_optimizer) return true;
  if (!should_have_fallen(run, curve)) return false;
  if (fall < kNoFall) return true;
  // A large model may still be poor after a small part of a long run.
  if (5 * run.end().step < run.launches.back().total_steps) return false;
  if (has_symptom || has_wrong_optimizer || lasting_nil_score(run) != nullptr) return true;
  // Knowing how common each token is takes about this much off the loss.
  return fall < kSmallFall && (predicts_tokens(run) || (curve.is_straight && has_random_start(run)));
}

std::optional<Finding> not_learning(const RunLog& run, const LossCurve& curve) {
  const bool is_stuck = hardly_moves(run, curve);
  if (!is_stuck && !ended_on_plateau(run, curve)) return std::nullopt;
  Finding finding{.kind = "not_learning",
                  .evidence = fmt::format("The training loss began at {:.3g}, and after {} is still {:.3g}.",
                                          curve.first, pluralize(run.end().step, "step"), curve.recent),
                  .keys = {"optim.lr"}};
  if (const RunLog::Validation* last = lasting_runaway(run)) {
    finding.evidence += fmt::format(" That is why {} of the decoded outputs run to the length limit.",
                                    percent_text(last->score("cut_short")));
  } else if (const RunLog::Validation* nil = lasting_nil_score(run)) {
    finding.evidence += fmt::format(" Validation's {} is {:.3g}.", run.metric, nil->score(run.metric));
  }
  const double peak_lr = run.launches.back().peak_lr;
  if (predicts_tokens_under_sgd(run)) {
    finding.remedy =
        "Transformers learn badly under SGD: set optim.name to adamw, with an optim.lr near 0.001.";
    finding.keys = {"optim.name", "optim.lr"};
  } else if (!is_stuck) {
    finding.remedy = fmt::format(
        "The model has learnt only what is easiest: train it for a longer schedule.length, or try short runs "
        "with three times optim.lr, which peaks at {:.3g}, and with a third.",
        peak_lr);
    finding.keys = {"schedule.length", "optim.lr"};
  } else if (curve.is_straight) {
    finding.remedy = fmt::format(
        "The loss is falling, but far too slowly: start again with ten times optim.lr, which peaks at "
        "{:.3g}.",
        peak_lr);
  } else {
    finding.remedy = fmt::format(
        "The learning rate, which peaks at {:.3g}, may be far too low or too high: try short runs with ten "
        "times optim.lr, and with a tenth.",
        peak_lr);
  }
  finding.remedy +=
      " If that changes nothing, check with dtrain inspect that the samples of data.train have their own "
      "targets.";
  finding.keys.emplace_back("data.train");
  return costing_whole_run(run, finding);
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

}  // namespace

std::vector<Finding> learning_findings(const RunLog& run) {
  const LossCurve curve(run);
  for (const auto& cause : {diverged(run, curve), not_learning(run, curve), runaway_decoding(run),
                            never_generalised(run, curve)}) {
    if (cause) return {*cause};
  }
  std::vector<Finding> findings;
  for (const auto& finding : {overfitted(run, curve), batch_too_large(run)}) {
    if (finding) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace dtrain::report
