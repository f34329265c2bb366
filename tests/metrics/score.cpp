// Scores JSON lines of {"output", "reference"}, for the tests that compare with sacreBLEU and jiwer.
#include <fmt/format.h>

#include <iostream>

#include "dtrain/core/json.hpp"
#include "dtrain/metrics/bleu.hpp"
#include "dtrain/metrics/chrf.hpp"
#include "dtrain/metrics/error_rate.hpp"

namespace dtrain::metrics {
namespace {

Json score(const std::string& output, const std::string& reference) {
  const EditCounts words = word_errors(output, reference);
  const EditCounts characters = character_errors(output, reference);
  Json scores = {{"words", {words.edits, words.reference_length}},
                 {"characters", {characters.edits, characters.reference_length}},
                 {"transcript", transcript_errors(output, reference)}};
  const ChrfCounts grams = chrf_counts(output, reference);
  scores["chrf"] = {{"counts", grams}, {"chrf", chrf(grams)}};
  for (const char* tokenizer : {"13a", "intl", "zh", "char", "none"}) {
    const BleuCounts counts = bleu_counts(output, reference, tokenizer);
    scores[tokenizer] = {{"counts", counts}, {"bleu", bleu(counts)}};
  }
  return scores;
}

}  // namespace
}  // namespace dtrain::metrics

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) {
      const dtrain::Json pair = dtrain::Json::parse(line);
      fmt::print("{}\n",
                 dtrain::to_json_line(dtrain::metrics::score(pair.at("output"), pair.at("reference"))));
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
