#pragma once

#include <cstdint>
#include <string_view>

#include "dtrain/core/json.hpp"

namespace dtrain::metrics {

/// The fewest substitutions, insertions and deletions that turn an output into its reference.
struct EditCounts {
  int64_t edits = 0;
  int64_t reference_length = 0;
};

/// Both functions split text as jiwer does by default. Case, punctuation and (as characters) spaces count.
EditCounts word_errors(std::string_view output, std::string_view reference);
EditCounts character_errors(std::string_view output, std::string_view reference);

/// Returns one utterance's row of `dtrain eval --out`: both texts, the counts of their errors, and the
/// alignment of their words. Among equally short alignments, it chooses the one that jiwer does.
Json transcript_errors(std::string_view output, std::string_view reference);

/// Returns a corpus's word or character error rate, from the sums of its sentences' EditCounts.
inline double error_rate(double edits, double length) { return length > 0 ? edits / length : edits; }

}  // namespace dtrain::metrics
