#include "train/validator.hpp"

#include <cmath>

namespace dtrain {

Validator::Validator(const ValidConfig& config, RankingRule ranking, const EvaluatorOptions& options,
                     std::span<const Survey> sets, Continuation& state, Replica& replica, Reporter& logger,
                     Workers& workers, const Group& group)
    : extra_sets_(config.sets),
      ranking_(std::move(ranking)),
      basis_(ranking_.basis(sets.front().fingerprint)),
      state_(state),
      replica_(replica),
      reporter_(logger),
      workers_(workers) {
  for (const Survey& set : sets) {
    full_.push_back(std::make_unique<Validation>(*set.data, options, replica.device(), group));
  }
  if (!config.quick_every) return;
  quick_.emplace(*sets.front().data, options, replica.device(), group,
                 ValidationScope{.loss_only = !config.quick_samples, .samples = config.quick_samples});
}

std::optional<Validator::Verdict> Validator::validate(const Interrupt& interrupt) {
  std::vector<Json> events;
  for (const auto& evaluator : full_) {
    const std::optional<Json> event = score(*evaluator, interrupt);
    if (!event) return std::nullopt;
    events.push_back(*event);
  }
  const Verdict outcome = judge(events.front());
  for (size_t i = 1; i < events.size(); ++i) {
    events[i]["set"] = extra_sets_[i - 1].name;
    reporter_.validation(events[i], /*is_best=*/false);
  }
  return outcome;
}

void Validator::validate_quickly(const Interrupt& interrupt) {
  std::optional<Json> event = quick_ ? score(*quick_, interrupt) : std::nullopt;
  if (!event) return;
  (*event)["event"] = "quick_valid";
  reporter_.validation(*event, /*is_best=*/false);
}

double Validator::foresee_seconds() {
  double seconds = 0;
  replica_.with_weights(ranking_.uses_ema, [&] {
    for (const auto& evaluator : full_) seconds += evaluator->foresee_seconds(replica_.task(), workers_);
  });
  return seconds;
}

int64_t Validator::batches_per_rank() const {
  int64_t batches = 0;
  for (const auto& evaluator : full_) batches += evaluator->batches_per_rank();
  return batches;
}

std::optional<Json> Validator::score(Validation& evaluator, const Interrupt& interrupt) {
  std::optional<Json> event;
  replica_.with_weights(ranking_.uses_ema, [&] {
    event = evaluator.run(replica_.task(), workers_, state_.progress.position.step, interrupt);
  });
  return event;
}

Validator::Verdict Validator::judge(const Json& event) {
  Ranking& best = state_.progress.best;
  const TaskKind::Metric& metric = ranking_.metric;
  const Ranking::Entry entry{.step = state_.progress.position.step, .value = event.at(metric.name)};
  bool kept = false;
  const auto loss = event.at("loss").get<double>();
  if (std::isfinite(loss + entry.value)) {
    kept = best.add(entry, basis_, metric.higher_is_better, ranking_.keep);
  } else {
    ++best.stale;
    const std::string message =
        std::isfinite(loss)
            ? metric.name +
                  " has no value on this validation set, so this model cannot be the best. "
                  "The set may have nothing to score: check it, or give --valid.metric loss."
            : "the validation loss is not finite, so this model cannot be the best. Either it "
              "has diverged, or data.valid has NaN in it (try dtrain-shard verify).";
    reporter_.warn({.kind = "non_finite", .message = message});
  }
  reporter_.validation(event, kept && best.entries.front().step == entry.step);
  const bool early = entry.step < state_.plan.schedule.total_steps();
  return {.keep = kept, .give_up = early && best.is_out_of(ranking_.patience)};
}

}  // namespace dtrain
