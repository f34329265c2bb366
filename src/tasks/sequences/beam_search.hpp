#pragma once

#include "dtrain/config/keys.hpp"
#include "dtrain/tasks/data_spec.hpp"
#include "tasks/search_config.hpp"

namespace dtrain::tasks {

struct DecodeConfig {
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
/// counts as finished if it is among the best `beam` of all. A sentence is done when `beam` hypotheses have
/// finished and no unfinished one scores higher than the best of them. At its length limit, each hypothesis
/// finishes, and is scored as if its likeliest next token were the end.
class BeamSearch {
 public:
  /// The token that ends a sentence.
  static constexpr int64_t kEnd = 0;

  struct Output {
    std::vector<int64_t> tokens;
    /// The log-probability, divided by the length penalty.
    double score = 0;
    /// Whether the output reached the length limit, and its likeliest next token was not the end.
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
  BeamSearch(const SearchConfig& search, const DecodeConfig& config, std::span<const int64_t> source_lengths);

  /// How many next tokens `advance` needs per hypothesis, if that many exist. One may be the end token.
  [[nodiscard]] int64_t tokens_needed() const { return search_.beam + 1; }
  Survivors advance(const TopTokens& choices);
  [[nodiscard]] bool done() const { return unfinished_.empty(); }
  /// Each sentence's best outputs, in descending order of score: at least one, and at most `nbest`.
  [[nodiscard]] std::vector<std::vector<Output>> outputs() const;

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
    /// The best of the finished hypotheses, as `outputs` returns them.
    std::vector<Output> best;
  };

  struct Candidate {
    double score = 0;
    int64_t parent = 0;
    int64_t token = 0;
  };

  /// Records the hypotheses that finish, and returns those that go on: none if the sentence is done.
  std::vector<Candidate> extend(Sentence& sentence, const TopTokens& choices) const;
  void finish(Sentence& sentence, const Candidate& last, double penalty) const;

  SearchConfig search_;
  DecodeConfig config_;
  std::vector<Sentence> sentences_;
  std::vector<int64_t> unfinished_;
};

}  // namespace dtrain::tasks
