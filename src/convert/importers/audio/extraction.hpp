#pragma once

#include <vector>

#include "corpus.hpp"

namespace dtrain {

struct ExtractionOptions {
  FeatureSettings features;
  std::vector<double> speeds;
  Vocabulary vocabulary;
  /// By utterance.
  std::vector<bool> held_out;
};

/// Decodes every utterance once, and gives the corpus's intake a sample for each speed.
void extract_features(const Corpus& corpus, const ExtractionOptions& options);

}  // namespace dtrain
