#pragma once

#include "dtrain/config/keys.hpp"
#include "dtrain/tasks/data_spec.hpp"

namespace dtrain::tasks {

struct DecodeConfig {
  int64_t beam = 1;
  double length_penalty = 1;
  double max_ratio = kUsualLengthRatio;
  /// If `max_extra` is unset, the task sets it from the training data, to at least kLeastExtra.
  std::optional<int64_t> max_extra;
  static constexpr int64_t kLeastExtra = 10;

  void declare(config::Keys& keys);
};

/// The bookkeeping of a beam search over a batch of sentences. It knows nothing of the model, and no
/// sentence's result depends on the others.
///
/// At each step, a sentence keeps its best `beam` continuations that do not end. A continuation that ends
/// counts as finished if it is among the best `beam` of all. A sentence is done at its length limit, or when
/// `beam` hypotheses have finished and no unfinished one scores higher than the best of them.
class BeamSearch {
 public:
  /// The token that ends a sentence.
  static constexpr int64_t kEnd = 0;

  struct Output {
    std::vector<int64_t> tokens;
    /// Whether the output is unfinished: at the length limit it still led every finished hypothesis.
    bool cut_short = false;
  };

  /// The likeliest next tokens of each unfinished hypothesis and their log-probabilities, as many for each.
  struct TopTokens {
    std::span<const int64_t> tokens;
    std::span<const float> scores;
  };

  /// The hypotheses that go on after a step. Every sentence that is left has as many, next to each other.
  struct Survivors {
    /// The indices, in the previous step, of the sentences that are left and of each hypothesis's parent.
    std::vector<int64_t> sentences;
    std::vector<int64_t> parents;
    /// The token that each hypothesis adds to its parent.
    std::vector<int64_t> tokens;
  };

  /// Each sentence starts with one empty hypothesis.
  BeamSearch(const DecodeConfig& config, std::span<const int64_t> source_lengths);

  /// How many next tokens `advance` needs per hypothesis, if that many exist. One may be the end token.
  [[nodiscard]] int64_t tokens_needed() const { return config_.beam + 1; }
  Survivors advance(const TopTokens& choices);
  [[nodiscard]] bool done() const { return unfinished_.empty(); }
  [[nodiscard]] std::vector<Output> outputs() const;

 private:
  struct Hypothesis {
    std::vector<int64_t> tokens;
    double score = 0;
  };

  struct Sentence {
    /// The most tokens that the sentence's output may have.
    int64_t limit = 0;
    std::vector<Hypothesis> hypotheses = {{}};
    int64_t finished = 0;
    /// The finished hypothesis with the best score after the length penalty.
    std::optional<Hypothesis> best;
  };

  struct Candidate {
    double score = 0;
    int64_t parent = 0;
    int64_t token = 0;
  };

  /// Records the hypotheses that finish, and returns those that go on: none if the sentence is done.
  std::vector<Candidate> extend(Sentence& sentence, const TopTokens& choices) const;

  DecodeConfig config_;
  std::vector<Sentence> sentences_;
  std::vector<int64_t> unfinished_;
};

}  // namespace dtrain::tasks
