#pragma once

#include "dtrain/config/keys.hpp"

namespace dtrain {

struct DecodeConfig {
  int64_t beam = 1;
  double length_penalty = 1;
  double max_ratio = 2;
  int64_t max_extra = 10;

  void declare(Keys& keys);
};

/// The bookkeeping of a beam search over a batch of sentences. It knows nothing of the model, and no
/// sentence's result depends on the others.
///
/// At each step, the best `beam` continuations of a sentence that do not end it go on, and an ending counts
/// if it is among the best `beam` of all. A sentence leaves at its limit, or when it has `beam` endings and
/// no open hypothesis leads the best of them.
class BeamSearch {
 public:
  /// The token that ends a sentence.
  static constexpr int64_t kEnd = 0;

  struct Output {
    std::vector<int64_t> tokens;
    /// Whether it is a hypothesis that still led all endings at the limit.
    bool cut_short = false;
  };

  /// Each open hypothesis's likeliest next tokens and their log-probabilities, the same number for each.
  struct Choices {
    std::span<const int64_t> tokens;
    std::span<const float> scores;
  };

  /// What is open after a step. Each sentence has as many hypotheses, side by side.
  struct Open {
    /// By their places in the step before.
    std::vector<int64_t> sentences;
    std::vector<int64_t> parents;
    /// The token that each hypothesis adds to its parent.
    std::vector<int64_t> tokens;
  };

  /// Each sentence starts with one empty hypothesis.
  BeamSearch(const DecodeConfig& config, std::span<const int64_t> source_lengths);

  /// The choices to give for each hypothesis, or else all that there are: one of them may be the end.
  [[nodiscard]] int64_t choices_needed() const { return config_.beam + 1; }
  Open advance(const Choices& choices);
  [[nodiscard]] bool done() const { return open_.empty(); }
  [[nodiscard]] std::vector<Output> outputs() const;

 private:
  struct Hypothesis {
    std::vector<int64_t> tokens;
    double score = 0;
  };

  struct Sentence {
    /// The most tokens that it may have.
    int64_t limit = 0;
    std::vector<Hypothesis> hypotheses = {{}};
    int64_t endings = 0;
    /// The best ending, by its penalised score.
    std::optional<Hypothesis> best;
  };

  struct Candidate {
    double score = 0;
    int64_t parent = 0;
    int64_t token = 0;
  };

  /// Takes the endings, and returns the continuations: none if the sentence is done.
  std::vector<Candidate> extend(Sentence& sentence, const Choices& choices) const;

  DecodeConfig config_;
  std::vector<Sentence> sentences_;
  std::vector<int64_t> open_;
};

}  // namespace dtrain
