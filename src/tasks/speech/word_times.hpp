#pragma once

#include "dtrain/tasks/data_spec.hpp"
#include "hypotheses.hpp"

namespace dtrain::tasks {

/// The seconds that one of an encoder's frames lasts, and the whole utterance, which may end within a frame.
struct SpeechDurations {
  double frame = 0;
  double utterance = 0;
};

/// Returns a list with the `word`, `start` and `end` of each word, in seconds. A word lasts from the first
/// frame that emits its first token to the last frame that emits its last. Spaces belong to no word.
Json word_times(const Transcript& transcript, const FieldSpec& target, SpeechDurations durations);

}  // namespace dtrain::tasks
