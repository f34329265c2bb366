#pragma once

#include <span>

#include "hypotheses.hpp"

namespace dtrain::tasks {

/// Decodes one utterance from its log-probabilities, [frames, classes]. A beam of 1 takes each frame's
/// likeliest class. A wider one is the prefix search of Hannun et al. (2014). The best transcript is first.
std::vector<Transcript> search_ctc(std::span<const float> log_probs, int64_t classes, int64_t blank,
                                   int64_t beam);

}  // namespace dtrain::tasks
