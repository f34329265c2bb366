#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/step/evaluator.hpp"
#include "train/logging/reporter.hpp"

namespace dtrain {

/// Validates the model during training, ranks it against the best so far, and decides on early stopping.
class Validator {
 public:
  using Interrupt = std::function<bool()>;

  struct Verdict {
    /// Whether the model is among the best so far, and so must be saved.
    bool keep = false;
    /// Whether valid.patience has run out, which ends the run.
    bool give_up = false;
  };

  /// `sets` has data.valid and then valid.sets. The references must outlive the validator. The constructor
  /// and all non-const methods are collective: all ranks must call them.
  Validator(const ValidConfig& config, RankingRule ranking, const EvaluatorOptions& options,
            std::span<const Survey> sets, Continuation& state, Replica& replica, Reporter& logger,
            Workers& workers, const Group& group);

  /// Evaluates and logs every set. If it is interrupted, it logs nothing and returns nothing.
  std::optional<Verdict> validate(const Interrupt& interrupt);
  /// Runs and logs a quick validation (valid.quick_every), which affects neither saving nor stopping.
  void validate_quickly(const Interrupt& interrupt);

  /// Estimates how long `validate` takes, from a few of its batches. It changes nothing.
  double foresee_seconds();
  [[nodiscard]] int64_t batches_per_rank() const;

 private:
  std::optional<Json> score(Validation& evaluator, const Interrupt& interrupt);
  Verdict judge(const Json& event);

  std::vector<ValidConfig::Set> extra_sets_;
  RankingRule ranking_;
  /// The `RankingRule::basis` of the values on data.valid.
  std::string basis_;
  Continuation& state_;
  Replica& replica_;
  Reporter& reporter_;
  Workers& workers_;
  /// The evaluators of data.valid and then of valid.sets.
  std::vector<std::unique_ptr<Validation>> full_;
  std::optional<Validation> quick_;
};

}  // namespace dtrain
