#include "train/validator.hpp"

#include <cmath>

namespace dtrain {

Validator::Validator(Options options, std::span<const Survey> sets, Continuation& state, Replica& replica,
                     Reporter& reporter, Workers& workers, const Group& group)
    : options_(std::move(options)),
      basis_(options_.ranking.basis(sets.front().fingerprint)),
      state_(state),
      replica_(replica),
      reporter_(reporter),
      workers_(workers) {
  for (const Survey& set : sets) {
    full_.push_back(std::make_unique<Validation>(*set.data, options_.evaluator, replica.device(), group));
  }
  if (!options_.valid.quick_every) return;
  const std::optional<int64_t> subset = options_.valid.quick_samples;
  quick_.emplace(*sets.front().data, options_.evaluator, replica.device(), group,
                 ValidationScope{.loss_only = !subset, .samples = subset});
}

std::optional<Validator::Verdict> Validator::validate(const Interrupt& interrupt) {
  std::vector<Json> events;
  for (const auto& validation : full_) {
    const std::optional<Json> event = score(*validation, interrupt);
    if (!event) return std::nullopt;
    events.push_back(*event);
  }
  const Verdict verdict = judge(events.front());
  for (size_t i = 1; i < events.size(); ++i) {
    events[i]["set"] = options_.valid.sets[i - 1].name;
    reporter_.validation(events[i], /*is_best=*/false);
  }
  return verdict;
}

void Validator::validate_quickly(const Interrupt& interrupt) {
  std::optional<Json> event = quick_ ? score(*quick_, interrupt) : std::nullopt;
  if (!event) return;
  (*event)["event"] = "quick_valid";
  reporter_.validation(*event, /*is_best=*/false);
}

double Validator::foresee_seconds() {
  double seconds = 0;
  replica_.with_weights(options_.ranking.uses_ema, [&] {
    for (const auto& validation : full_) seconds += validation->foresee_seconds(replica_.task(), workers_);
  });
  return seconds;
}

int64_t Validator::batches_per_rank() const {
  int64_t batches = 0;
  for (const auto& validation : full_) batches += validation->batches_per_rank();
  return batches;
}

std::optional<Json> Validator::score(Validation& validation, const Interrupt& interrupt) {
  std::optional<Json> event;
  replica_.with_weights(options_.ranking.uses_ema, [&] {
    event = validation.run(replica_.task(), workers_, state_.progress.position.step, interrupt);
  });
  return event;
}

Validator::Verdict Validator::judge(const Json& event) {
  Ranking& best = state_.progress.best;
  const TaskKind::Metric& metric = options_.ranking.metric;
  const Ranking::Entry entry{.step = state_.progress.position.step, .value = event.at(metric.name)};
  bool kept = false;
  if (std::isfinite(event.at("loss").get<double>() + entry.value)) {
    kept = best.add(entry, basis_, metric.higher_is_better, options_.ranking.keep);
  } else if (std::isfinite(event.at("loss").get<double>())) {
    ++best.stale;
    reporter_.warn(
        {.kind = "non_finite",
         .message = fmt::format("{} has no value on this validation set, so this model cannot be the best. "
                                "The set may have nothing to score: check it, or give --valid.metric loss.",
                                metric.name)});
  } else {
    ++best.stale;
    reporter_.warn({.kind = "non_finite",
                    .message =
                        "the validation loss is not finite, so this model cannot be the best. Either it "
                        "has diverged, or data.valid has NaN in it (try dtrain-shard verify)."});
  }
  reporter_.validation(event, kept && best.entries.front().step == entry.step);
  const bool early = entry.step < state_.plan.schedule.total_steps();
  return {.keep = kept, .give_up = early && best.is_out_of(options_.ranking.patience)};
}

}  // namespace dtrain
