#pragma once

#include <functional>
#include <span>

#include "hypotheses.hpp"

namespace dtrain::tasks {

/// The hypotheses whose next step a search wants scored, with one entry for each.
struct JoinerQueries {
  std::vector<int64_t> utterances;
  std::vector<int64_t> frames;
  /// The last tokens of each hypothesis, the oldest first. Blanks stand before an utterance's first token.
  std::vector<int64_t> contexts;
};

/// The log-probabilities of the next step of each hypothesis.
struct JoinerScores {
  std::vector<float> blanks;
  /// The likeliest other tokens in falling order, as many for each hypothesis, and their log-probabilities.
  std::vector<int64_t> tokens;
  std::vector<float> scores;
};

struct TransducerSearchOptions {
  int64_t beam = 1;
  /// The most tokens that one frame may emit.
  int64_t max_symbols = 1;
  /// The number of tokens that the predictor sees.
  int64_t context = 1;
  int64_t blank = 0;
};

/// Decodes utterances with these numbers of frames. `join` must give `beam` tokens for each hypothesis, or
/// all if there are fewer. A beam of 1 always takes the likeliest step. A wider one is the time-synchronous
/// search of Saon et al. (2020), which adds up the alignments of each transcript. The best transcript is
/// first.
std::vector<std::vector<Transcript>> search_transducer(
    std::span<const int64_t> frames, const TransducerSearchOptions& options,
    const std::function<JoinerScores(const JoinerQueries&)>& join);

}  // namespace dtrain::tasks
