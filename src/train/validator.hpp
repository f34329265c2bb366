#pragma once

#include <optional>
#include <vector>

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/step/evaluator.hpp"
#include "train/logging/reporter.hpp"

namespace dtrain {

/// The validations of a run in training: which sets, with which weights, and what their scores mean for it.
class Validator {
 public:
  using Interrupt = std::function<bool()>;

  struct Verdict {
    /// The model is among the best, and so must be saved.
    bool keep = false;
    /// valid.patience has run out.
    bool give_up = false;
  };

  struct Options {
    ValidConfig valid;
    RankingRule ranking;
    EvaluatorOptions evaluator;
  };

  /// `sets` has data.valid and then valid.sets. The references must outlive the validator. Collective.
  Validator(Options options, std::span<const Survey> sets, Continuation& state, Replica& replica,
            Reporter& reporter, Workers& workers, const Group& group);

  /// Scores every set, and reports. If it is interrupted, it reports and returns nothing. Collective.
  std::optional<Verdict> validate(const Interrupt& interrupt);
  /// Reports the cheap one, which has no say in anything. Collective.
  void validate_quickly(const Interrupt& interrupt);

  /// What `validate` would take, from a few of its batches. It changes nothing. Collective.
  double foresee_seconds();
  [[nodiscard]] int64_t batches_per_rank() const;

 private:
  std::optional<Json> score(Validation& validation, const Interrupt& interrupt);
  Verdict judge(const Json& event);

  Options options_;
  /// The `RankingRule::basis` of the values on data.valid.
  std::string basis_;
  Continuation& state_;
  Replica& replica_;
  Reporter& reporter_;
  Workers& workers_;
  /// data.valid, then valid.sets.
  std::vector<std::unique_ptr<Validation>> full_;
  std::optional<Validation> quick_;
};

}  // namespace dtrain
