#include <optional>

#include "dtrain/core/text.hpp"
#include "rules.hpp"

namespace dtrain {
namespace {

/// The loss is judged in stretches of at least so many steps, and in about so many stretches at most.
constexpr int64_t kLeastStretch = 20;
constexpr int64_t kMostStretches = 200;
/// Before so many steps, a loss that stands still says nothing.
constexpr int64_t kStepsToLearn = 200;
constexpr double kRunawayShare = 0.25;
/// At twice the noise scale, a run needs three times the samples that a small batch would.
constexpr double kTimesNoiseScale = 2;
/// A batch of so few lanes is the recipe's own, more or less, and its author is given the benefit of the
/// doubt.
constexpr int64_t kFewLanes = 3;
constexpr double kTimesNoiseScaleIfFew = 10;

/// The training loss, with the noise of single steps averaged out.
struct Curve {
  struct Stretch {
    int64_t step = 0;
    double loss = 0;
    double lr = 0;
  };

  explicit Curve(const Record& record) {
    const int64_t least = std::max(kLeastStretch, record.end().step / kMostStretches);
    std::vector<Stretch> stretches;
    double sum = 0;
    int64_t steps = 0;
    for (const Record::Steps& logged : record.steps) {
      if (!std::isfinite(logged.loss)) continue;
      sum += logged.loss * static_cast<double>(logged.steps);
      steps += logged.steps;
      if (steps < least) continue;
      stretches.push_back(
          {.step = logged.at.step, .loss = sum / static_cast<double>(steps), .lr = logged.lr});
      sum = 0;
      steps = 0;
    }
    if (stretches.empty()) return;
    const double early = stretches.front().loss;
    first = std::isfinite(record.first_loss) ? record.first_loss : early;
    // A guess among classes costs much the same in any batch, but a few values may be far from the usual.
    if (const std::string task = record.key("task"); (task == "regress" || task == "script") && first > 0) {
      first = std::clamp(early, first, 10 * first);
    }
    lowest = std::ranges::min(stretches, {}, &Stretch::loss);
    std::vector<double> late;
    std::vector<double> changes;
    for (size_t i = 0; i < stretches.size(); ++i) {
      if (stretches.size() - i <= std::max<size_t>(stretches.size() / 10, 2)) {
        late.push_back(stretches[i].loss);
      }
      if (i > 0) changes.push_back(std::abs(stretches[i].loss - stretches[i - 1].loss));
    }
    recent = median(late);
    wobble = median(changes);
    creeps_down = early - recent > 4 * wobble &&
                  std::ranges::max(stretches, {}, &Stretch::loss).loss < first + (0.05 * std::abs(first));
  }

  double first = NAN;
  Stretch lowest{.loss = NAN};
  double recent = NAN;
  /// The usual change from one stretch to the next.
  double wobble = NAN;
  /// It has fallen by more than its noise, and never jumped.
  bool creeps_down = false;
};

Finding spoiling(const Record& record, Finding finding) {
  finding.seconds = record.end().seconds;
  finding.cost = fmt::format("That puts the whole run at stake, {} of it.", duration_text(finding.seconds));
  return finding;
}

std::string signs_of_divergence(const Record& record, const Curve& curve) {
  int64_t skipped = 0;
  for (const Record::Steps& logged : record.steps) skipped += logged.skipped;
  const int64_t steps = record.end().step;
  const Record::Launch& last = record.launches.back();
  if (last.error.find("in a row were not finite") != std::string::npos) {
    return fmt::format(
        "After step {}, the loss or its gradient stopped being finite, and the run ended for that.",
        with_commas(steps));
  }
  if (skipped >= 10 && 10 * skipped >= steps) {
    return fmt::format("{} of {} were skipped for not being finite.", with_commas(skipped),
                       counted(steps, "step"));
  }
  const double rise = curve.recent - curve.lowest.loss;
  const double gain = curve.first - curve.lowest.loss;
  // Weights that were trained before may have little left to learn.
  const bool should_have_fallen = record.key("model.init").empty() && record.key("model.file").empty() &&
                                  steps >= std::max(kStepsToLearn, 2 * last.warmup_steps);
  // A rate that is too high ends the learning as the warmup nears it, and what was lost never quite comes
  // back.
  const bool fell_only_at_first = should_have_fallen &&
                                  curve.lowest.step <= std::max(last.warmup_steps, steps / 4) &&
                                  rise > std::max(gain / 20, 2 * curve.wobble);
  if (gain > 0 && (fell_only_at_first ||
                   rise > std::max({gain / 5, std::abs(curve.lowest.loss) / 5, 4 * curve.wobble}))) {
    return fmt::format(
        "The training loss was down to {:.3g} at step {}, with a rate of {:.3g}, and has since risen to "
        "{:.3g}.",
        curve.lowest.loss, with_commas(curve.lowest.step), curve.lowest.lr, curve.recent);
  }
  if (curve.first > 0 && curve.recent > 3 * curve.first) {
    return fmt::format("The training loss has risen from {:.3g} to {:.3g}.", curve.first, curve.recent);
  }
  if (should_have_fallen && curve.first - curve.recent < 0.05 * std::abs(curve.first)) {
    return fmt::format("The training loss began at {:.3g}, and after {} is still {:.3g}.", curve.first,
                       counted(steps, "step"), curve.recent);
  }
  return "";
}

std::optional<Finding> diverged(const Record& record, const Curve& curve) {
  const std::string evidence = signs_of_divergence(record, curve);
  if (evidence.empty()) return std::nullopt;
  const Record::Launch& last = record.launches.back();
  Finding finding{.kind = "diverged",
                  .evidence = evidence,
                  .remedy = fmt::format(
                      "The likeliest cause is the rate, which peaks at {:.3g}: start again with a tenth "
                      "of optim.lr, a longer schedule.warmup, or optim.clip.",
                      last.peak_lr),
                  .keys = {"optim.lr", "schedule.warmup", "optim.clip"}};
  if (curve.creeps_down && curve.recent - curve.lowest.loss < 4 * curve.wobble && last.error.empty()) {
    finding.remedy = fmt::format(
        "It falls, but far too slowly: start again with ten times optim.lr, which peaks at {:.3g}.",
        last.peak_lr);
    finding.keys = {"optim.lr"};
  } else if (last.scale > 1) {
    finding.remedy += fmt::format(
        " The batch is {:.3g} times scale.reference_batch, and the rate follows it by scale.rule.",
        last.scale);
    finding.keys.insert(finding.keys.end(), {"scale.reference_batch", "scale.rule"});
  }
  finding.remedy += " If that changes nothing, look at the data with dtrain inspect.";
  return spoiling(record, finding);
}

/// A young model may fail one validation in any way. So it is the last two, or the last of a finished run.
template <class Test>
const Record::Validation* settled_on(const Record& record, Test fails) {
  const std::vector<const Record::Validation*> all = record.main_validations();
  if (all.empty() || !fails(*all.back())) return nullptr;
  const bool past_warmup = all.back()->at.step > 2 * record.launches.back().warmup_steps;
  return record.status == "finished" || (all.size() > 1 && past_warmup && fails(*all.rbegin()[1]))
             ? all.back()
             : nullptr;
}

bool has_plain_steps(const Record& record) {
  const std::string optimizer = record.key("optim.name");
  return optimizer == "sgd" || optimizer == "lars";
}

std::optional<Finding> runaway_decoding(const Record& record) {
  const Record::Validation* last = settled_on(
      record, [](const Record::Validation& one) { return one.score("cut_short") >= kRunawayShare; });
  if (last == nullptr) return std::nullopt;
  Finding finding{
      .kind = "runaway_decoding",
      .evidence = fmt::format("At step {}, {} of the outputs ran to the length limit without ending, in a "
                              "validation of {}.",
                              with_commas(last->at.step), percent(last->score("cut_short")),
                              duration_text(last->duration)),
      .remedy = "The model has not learnt to stop: train it for a longer schedule.length, or tune optim.lr.",
      .keys = {"schedule.length", "optim.lr"}};
  if (has_plain_steps(record)) {
    finding.remedy =
        "Transformers learn badly under SGD: set optim.name to adamw, with an optim.lr near 0.001.";
    finding.keys = {"optim.name", "optim.lr"};
  }
  finding.remedy += " If the targets really are that long, raise decode.max_ratio.";
  finding.keys.emplace_back("decode.max_ratio");
  return spoiling(record, finding);
}

/// How far a score is from perfect.
double shortfall(const Record& record, const Record::Validation& validation) {
  const double score = validation.score(record.metric);
  return record.higher_is_better ? (record.metric == "bleu" ? 100 : 1) - score : score;
}

std::optional<Finding> never_generalised(const Record& record, const Curve& curve) {
  const double gain = curve.first - curve.recent;
  if (!(gain > std::abs(curve.first) / 2)) return std::nullopt;
  const auto fails = [&](const Record::Validation& one) {
    return curve.first - one.score("loss") < gain / 5;
  };
  const Record::Validation* last = settled_on(record, fails);
  // A good model's loss can climb too, as it grows too sure of itself.
  const auto all_fail = std::ranges::all_of(record.main_validations(),
                                            [&](const Record::Validation* one) { return fails(*one); });
  if (last == nullptr || !all_fail) return std::nullopt;
  const std::string score = record.metric == "loss"
                                ? ""
                                : fmt::format(", with {} {:.3g}", record.metric, last->score(record.metric));
  return spoiling(
      record,
      {.kind = "not_generalising",
       .evidence =
           fmt::format("The training loss fell from {:.3g} to {:.3g}, but the validation loss is {:.3g}{}.",
                       curve.first, curve.recent, last->score("loss"), score),
       .remedy = "Check that the labels of data.valid belong to its samples, and that it was made as "
                 "data.train was (dtrain-shard --like; dtrain inspect shows what the model gets). If both "
                 "hold, the model has learnt the training set by heart, and needs more data.",
       .keys = {"data.valid", "data.train"}});
}

std::optional<Finding> overfitted(const Record& record, const Curve& curve) {
  const Record::Validation* best = record.best();
  if (best == nullptr || !(shortfall(record, *best) > 0)) return std::nullopt;
  const Record::Validation* last = settled_on(record, [&](const Record::Validation& one) {
    return one.at.step > best->at.step &&
           one.score("loss") > std::max(1.25 * best->score("loss"), 2 * curve.recent) &&
           shortfall(record, one) > 1.2 * shortfall(record, *best);
  });
  if (last == nullptr) return std::nullopt;
  const double lost = last->at.seconds - best->at.seconds;
  if (lost < record.end().seconds / 4) return std::nullopt;
  return Finding{.kind = "not_generalising",
                 .evidence = fmt::format(
                     "The training loss is down to {:.3g}, but validation's {} was best at step {}, with "
                     "{:.3g}, and is now {:.3g}.",
                     curve.recent, record.metric, with_commas(best->at.step), best->score(record.metric),
                     last->score(record.metric)),
                 .cost = fmt::format("The {} since then made the model worse; best.h5 has the earlier one.",
                                     duration_text(lost)),
                 .remedy =
                     "End such runs with valid.patience, or hold the model back with model.dropout or "
                     "optim.weight_decay.",
                 .keys = {"valid.patience", "model.dropout", "optim.weight_decay"},
                 .seconds = lost};
}

std::optional<Finding> batch_too_large(const Record& record) {
  const Record::Launch& launch = record.launches.back();
  // The noise scale is small at first and grows, so only a run that is well under way can be judged.
  const int64_t last = record.end().step;
  if (launch.lanes < 2 || 2 * last < launch.total_steps) return std::nullopt;
  std::vector<double> scales;
  std::vector<double> batches;
  for (const Record::Steps& logged : record.steps) {
    if (logged.at.step <= std::max(launch.first_step, last / 2) || !(logged.count > 0)) continue;
    // There is none while the noise drowns the signal.
    scales.push_back(std::isfinite(logged.noise_scale) ? logged.noise_scale : INFINITY);
    batches.push_back(logged.count / static_cast<double>(logged.steps));
  }
  const double scale = median(scales);
  const double batch = median(batches);
  const bool is_few = launch.lanes <= kFewLanes && !(launch.scale > kFewLanes);
  if (!(batch > (is_few ? kTimesNoiseScaleIfFew : kTimesNoiseScale) * scale)) return std::nullopt;
  // McCandlish et al.: the samples needed grow as 1 + batch / scale. A batch of the scale itself is the
  // measure.
  const double wasted = 1 - (2 / (1 + (batch / scale)));
  const std::string task = record.key("task");
  return Finding{
      .kind = "batch_too_large",
      .evidence = fmt::format(
          "A step averages {}, but the gradient noise scale is only {}: the lanes mostly repeat each other.",
          counted(std::llround(batch), task == "seq2seq" || task == "ctc" ? "target token" : "sample"),
          with_commas(std::llround(scale))),
      .cost = fmt::format(
          "A batch of that size would need about {} less data for the same model, {} of this run.",
          percent(wasted), duration_text(wasted * record.end().seconds)),
      .remedy = fmt::format(
          "Make the global batch {:.0f} times smaller, with fewer nodes, fewer batch.lanes or a smaller "
          "batch for each. Or keep it, and make up the steps with a longer schedule.length.",
          std::min({batch / scale, static_cast<double>(launch.global_batch), 16.0})),
      .keys = {"batch.lanes", "schedule.length"},
      .seconds = wasted * record.end().seconds};
}

}  // namespace

std::vector<Finding> faults_in_learning(const Record& record) {
  const Curve curve(record);
  const std::optional<Finding> runaway = runaway_decoding(record);
  // A Transformer that SGD hardly moves needs another optimizer more than another rate.
  if (runaway && has_plain_steps(record) && curve.recent <= curve.first) return {*runaway};
  for (const auto& cause : {diverged(record, curve), runaway, never_generalised(record, curve)}) {
    if (cause) return {*cause};
  }
  std::vector<Finding> findings;
  for (const auto& finding : {overfitted(record, curve), batch_too_large(record)}) {
    if (finding) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace dtrain
