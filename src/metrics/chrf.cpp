#include "dtrain/metrics/chrf.hpp"

#include <cstdint>
#include <unordered_map>

#include "unicode.hpp"

namespace dtrain::metrics {
namespace {

enum ChrfCount : uint8_t { kInOutput, kInReference, kInBoth, kCountsPerOrder };
/// Recall weighs this many times as much as precision. It is the square of the 2 in chrF2.
constexpr double kRecallWeight = 4;

std::u32string without_spaces(std::string_view utf8) {
  std::u32string text = unicode::decode(utf8);
  std::erase_if(text, unicode::is_space);
  return text;
}

}  // namespace

ChrfCounts chrf_counts(std::string_view output, std::string_view reference) {
  const std::u32string given = without_spaces(output);
  const std::u32string wanted = without_spaces(reference);
  ChrfCounts counts{};
  // As in sacreBLEU, an output's n-grams are not counted if its reference is too short to have any.
  for (size_t n = 1; n <= std::min(counts.size() / kCountsPerOrder, wanted.size()); ++n) {
    const size_t first = (n - 1) * kCountsPerOrder;
    std::unordered_map<std::u32string_view, int64_t> unmatched;
    for (size_t i = 0; i + n <= wanted.size(); ++i) {
      ++unmatched[std::u32string_view(wanted).substr(i, n)];
      ++counts.at(first + kInReference);
    }
    for (size_t i = 0; i + n <= given.size(); ++i) {
      if (unmatched[std::u32string_view(given).substr(i, n)]-- > 0) ++counts.at(first + kInBoth);
      ++counts.at(first + kInOutput);
    }
  }
  return counts;
}

double chrf(const ChrfCounts& counts) {
  double precisions = 0;
  double recalls = 0;
  double orders = 0;
  for (size_t first = 0; first < counts.size(); first += kCountsPerOrder) {
    if (counts.at(first + kInOutput) == 0 || counts.at(first + kInReference) == 0) continue;
    precisions += counts.at(first + kInBoth) / counts.at(first + kInOutput);
    recalls += counts.at(first + kInBoth) / counts.at(first + kInReference);
    ++orders;
  }
  if (precisions == 0) return 0;
  const double precision = precisions / orders;
  const double recall = recalls / orders;
  return 100 * ((1 + kRecallWeight) * precision * recall / ((kRecallWeight * precision) + recall));
}

}  // namespace dtrain::metrics
