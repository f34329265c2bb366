#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/step/evaluator.hpp"
#include "train/logging/logger.hpp"

namespace dtrain::train {

/// Validates the model during training, ranks it against the best so far, and decides on early stopping.
class Validator {
 public:
  using Interrupt = std::function<bool()>;

  struct Outcome {
    /// Whether the model is among the best so far, and so must be saved.
    bool is_among_best = false;
    /// Whether valid.patience has run out, which ends the run.
    bool stop_early = false;
  };

  /// `sets` has data.valid and then valid.sets. The references must outlive the validator. The constructor
  /// and all non-const methods are collective: all ranks must call them.
  Validator(const run::ValidConfig& config, run::RankingRule ranking, const step::EvaluatorOptions& options,
            std::span<const run::DatasetInfo> sets, run::RunState& state, Replica& replica, Logger& logger,
            loader::ThreadPool& workers, fs::path dir, const mpi::Group& group);

  /// Evaluates and logs every set. If it is interrupted, it logs nothing and returns nothing.
  std::optional<Outcome> validate(const Interrupt& interrupt);
  /// Runs and logs a quick validation (valid.quick_every), which affects neither saving nor stopping.
  void validate_quickly(const Interrupt& interrupt);

  /// Estimates how long `validate` takes, from a few of its batches. It changes nothing.
  double estimate_seconds();
  [[nodiscard]] int64_t batches_per_rank() const;
  [[nodiscard]] bool uses_ema() const { return ranking_.uses_ema; }

 private:
  std::optional<Json> evaluate(step::Evaluator& evaluator, const Interrupt& interrupt);
  /// Returns whether the model is among the best.
  bool update_ranking(const Json& event);
  /// Writes the results for each class if the model is the best so far, and removes those no longer needed.
  void save_class_results(bool is_best);

  std::vector<run::ValidConfig::Set> extra_sets_;
  run::RankingRule ranking_;
  /// The `RankingRule::basis` of the values on data.valid.
  std::string basis_;
  run::RunState& state_;
  Replica& replica_;
  Logger& logger_;
  loader::ThreadPool& workers_;
  /// The run's folder.
  fs::path dir_;
  const mpi::Group& group_;
  /// The evaluators of data.valid and then of valid.sets.
  std::vector<std::unique_ptr<step::Evaluator>> full_;
  std::optional<step::Evaluator> quick_;
};

}  // namespace dtrain::train
