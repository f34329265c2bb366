#include "train/validator.hpp"

#include "dtrain/report/classes.hpp"

namespace dtrain::train {

Validator::Validator(const run::ValidConfig& config, run::RankingRule ranking,
                     const step::EvaluatorOptions& options, std::span<const run::DatasetInfo> sets,
                     run::RunState& state, Replica& replica, Logger& logger, loader::ThreadPool& workers,
                     fs::path dir, const mpi::Group& group)
    : extra_sets_(config.sets),
      ranking_(std::move(ranking)),
      basis_(ranking_.basis(sets.front().fingerprint)),
      state_(state),
      replica_(replica),
      logger_(logger),
      workers_(workers),
      dir_(std::move(dir)),
      group_(group) {
  for (const run::DatasetInfo& set : sets) {
    full_.push_back(std::make_unique<step::Evaluator>(*set.data, options, replica.device(), group));
  }
  if (!config.quick_every) return;
  quick_.emplace(*sets.front().data, options, replica.device(), group,
                 step::EvaluationScope{.loss_only = !config.quick_samples, .samples = config.quick_samples});
}

std::optional<Validator::Outcome> Validator::validate(const Interrupt& interrupt) {
  std::vector<Json> events;
  for (const auto& evaluator : full_) {
    const std::optional<Json> event = evaluate(*evaluator, interrupt);
    if (!event) return std::nullopt;
    events.push_back(*event);
  }
  const int64_t step = state_.progress.position.step;
  const run::BestCheckpoints& best = state_.progress.best;
  const bool kept = update_ranking(events.front());
  const bool is_best = !best.entries.empty() && best.entries.front().step == step;
  // The file comes before the event, so that a validation in the log never has a file from a killed launch.
  group_.run_on_root([&] { save_class_results(is_best); });
  logger_.log_validation(events.front(), kept && is_best);
  for (size_t i = 1; i < events.size(); ++i) {
    events[i]["set"] = extra_sets_[i - 1].name;
    logger_.log_validation(events[i], /*is_best=*/false);
  }
  const bool early = step < state_.plan.schedule.total_steps();
  return Outcome{.is_among_best = kept, .stop_early = early && best.is_patience_exhausted(ranking_.patience)};
}

void Validator::validate_quickly(const Interrupt& interrupt) {
  std::optional<Json> event = quick_ ? evaluate(*quick_, interrupt) : std::nullopt;
  if (!event) return;
  (*event)["event"] = "quick_valid";
  logger_.log_validation(*event, /*is_best=*/false);
}

double Validator::estimate_seconds() {
  double seconds = 0;
  replica_.with_weights(ranking_.uses_ema, [&] {
    for (const auto& evaluator : full_) seconds += evaluator->estimate_seconds(replica_.task(), workers_);
  });
  return seconds;
}

int64_t Validator::batches_per_rank() const {
  return sum(c10::fmap(full_, [](const auto& evaluator) { return evaluator->batches_per_rank(); }));
}

std::optional<Json> Validator::evaluate(step::Evaluator& evaluator, const Interrupt& interrupt) {
  std::optional<Json> event;
  replica_.with_weights(ranking_.uses_ema, [&] {
    event = evaluator.run(replica_.task(), workers_, state_.progress.position.step, interrupt);
  });
  return event;
}

bool Validator::update_ranking(const Json& event) {
  run::BestCheckpoints& best = state_.progress.best;
  const TaskKind::Metric& metric = ranking_.metric;
  const run::BestCheckpoints::Entry entry{
      .step = state_.progress.position.step, .value = event.at(metric.name), .loss = event.at("loss")};
  bool kept = false;
  if (std::isfinite(entry.loss + entry.value)) {
    kept = best.add(entry, basis_, metric.higher_is_better, ranking_.keep);
  } else {
    ++best.stale_validations;
    const std::string message =
        std::isfinite(entry.loss)
            ? metric.name +
                  " has no value on this validation set, so this model cannot be the best. "
                  "The set may have nothing to score: check it, or give --valid.metric loss."
            : "the validation loss is not finite, so this model cannot be the best. Either it "
              "has diverged, or data.valid has NaN in it (try dtrain-shard verify), or it has no label or "
              "token to score.";
    logger_.warn({.kind = "non_finite", .message = message});
  }
  return kept;
}

void Validator::save_class_results(bool is_best) {
  const run::Progress& progress = state_.progress;
  // The last save may still be on its way to the disk, so a resume could find the checkpoints that it
  // expires.
  std::set<int64_t> steps = progress.kept_steps;
  steps.insert(progress.expired_steps.begin(), progress.expired_steps.end());
  steps.erase(progress.position.step);
  report::keep_class_results(dir_, steps);
  if (!is_best) return;
  Json sets = Json::array();
  for (size_t i = 0; i < full_.size(); ++i) {
    const Json results = full_[i]->take_class_results(replica_.task());
    if (results.is_null()) return;
    sets.push_back({{"set", i == 0 ? "" : extra_sets_[i - 1].name}});
    sets.back().update(results);
  }
  report::write_class_results(dir_, progress.position.step, sets);
}

}  // namespace dtrain::train
