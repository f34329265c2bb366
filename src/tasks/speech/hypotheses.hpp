// What the searches of CTC and of the transducer share. Neither knows anything of Torch.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain::tasks {

/// One result of a search.
struct Transcript {
  std::vector<int64_t> tokens;
  /// For each token, the frames that emit it in the likeliest alignment that the search has kept.
  std::vector<Range> frames;
  /// The log-probability of the tokens, summed over the alignments that the search has kept.
  double score = 0;
};

/// A set of alignments that all spell the same tokens.
struct Alignments {
  /// The log-probability of the whole set, and that of its likeliest member. The default set is empty.
  double total = -HUGE_VAL;
  double best = -HUGE_VAL;
  /// The frames of the likeliest member's last token, and where a PrefixTree keeps those of the one before.
  Range last;
  int64_t earlier = -1;

  /// The set before the first frame.
  static Alignments start() { return {.total = 0, .best = 0}; }
  /// This set after one more step, which has this log-probability.
  [[nodiscard]] Alignments then(double step) const {
    return {.total = total + step, .best = best + step, .last = last, .earlier = earlier};
  }
  /// Adds a set that has no member in common with this one.
  void merge(const Alignments& other);
};

/// The token sequences that one utterance's search has kept. Each has a number, so that a search compares
/// and extends them in a time that does not grow with their length.
class PrefixTree {
 public:
  static constexpr int64_t kEmpty = 0;

  /// Returns the number of `prefix` followed by `token`, and adds that sequence if it is new.
  int64_t extend(int64_t prefix, int64_t token);
  /// A sequence without its last token, and that token. The empty sequence has itself, and -1.
  [[nodiscard]] int64_t parent(int64_t prefix) const { return nodes_[prefix].first; }
  [[nodiscard]] int64_t last_token(int64_t prefix) const { return nodes_[prefix].second; }

  /// Returns `before` with one more token, which `frame` emits. It leaves the probabilities as they are.
  Alignments emit(Alignments before, int64_t frame);
  [[nodiscard]] Transcript transcript(int64_t prefix, const Alignments& alignments) const;

 private:
  struct Emission {
    Range frames;
    int64_t earlier = -1;
  };

  std::vector<std::pair<int64_t, int64_t>> nodes_ = {{kEmpty, -1}};
  std::map<std::pair<int64_t, int64_t>, int64_t> numbers_;
  std::vector<Emission> emissions_;
};

/// Sorts `items` by falling `score`, and keeps the first `count`. Equal ones keep their order, and a NaN,
/// which a diverged model gives, comes last.
template <class Item, class Score>
void keep_best(std::vector<Item>& items, int64_t count, Score score) {
  std::vector<std::pair<double, size_t>> order;
  order.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    const double value = score(items[i]);
    order.emplace_back(std::isnan(value) ? HUGE_VAL : -value, i);
  }
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), end, order.end());
  std::vector<Item> best;
  for (auto place = order.begin(); place != end; ++place) best.push_back(items[place->second]);
  items = std::move(best);
}

}  // namespace dtrain::tasks
