#include "hypotheses.hpp"

namespace dtrain::tasks {

void Alignments::merge(const Alignments& other) {
  if (other.total == -HUGE_VAL) return;
  const double sum = std::max(total, other.total) + std::log1p(std::exp(-std::abs(total - other.total)));
  if (other.best > best || total == -HUGE_VAL) *this = other;
  total = sum;
}

int64_t PrefixTree::extend(int64_t prefix, int64_t token) {
  const auto [place, is_new] = numbers_.try_emplace({prefix, token}, std::ssize(nodes_));
  if (is_new) nodes_.emplace_back(prefix, token);
  return place->second;
}

Alignments PrefixTree::emit(Alignments before, int64_t frame) {
  emissions_.push_back({.frames = before.last, .earlier = before.earlier});
  before.last = {.begin = frame, .end = frame + 1};
  before.earlier = std::ssize(emissions_) - 1;
  return before;
}

Transcript PrefixTree::transcript(int64_t prefix, const Alignments& alignments) const {
  Transcript found{.score = alignments.total};
  Emission emission{.frames = alignments.last, .earlier = alignments.earlier};
  for (; prefix != kEmpty; prefix = parent(prefix)) {
    found.tokens.push_back(last_token(prefix));
    found.frames.push_back(emission.frames);
    emission = emissions_.at(emission.earlier);
  }
  std::ranges::reverse(found.tokens);
  std::ranges::reverse(found.frames);
  return found;
}

}  // namespace dtrain::tasks
