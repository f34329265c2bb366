#pragma once

#include <vector>

#include "corpus.hpp"

namespace dtrain {

struct ExtractionOptions {
  FeatureSettings features;
  std::vector<double> speeds;
  Vocabulary vocabulary;
  /// Whether each utterance of the corpus goes to the validation set.
  std::vector<bool> held_out;
};

/// Decodes every utterance once, and makes one sample of features and tokens for each speed.
void extract_features(const Corpus& corpus, const ExtractionOptions& options);

}  // namespace dtrain
