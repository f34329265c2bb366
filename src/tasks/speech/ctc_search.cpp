#include "ctc_search.hpp"

#include <numeric>
#include <set>
#include <utility>

namespace dtrain::tasks {
namespace {

Transcript likeliest_classes(std::span<const float> log_probs, int64_t classes, int64_t blank) {
  Transcript path;
  int64_t before = blank;
  for (int64_t frame = 0; frame < std::ssize(log_probs) / classes; ++frame) {
    const std::span<const float> row = log_probs.subspan(frame * classes, classes);
    const int64_t id = std::ranges::max_element(row) - row.begin();
    path.score += row[id];
    if (std::exchange(before, id) != id && id != blank) {
      path.tokens.push_back(id);
      path.frames.push_back({.begin = frame});
    }
    if (id != blank) path.frames.back().end = frame + 1;
  }
  return path;
}

class CtcPrefixSearch {
 public:
  CtcPrefixSearch(int64_t blank, int64_t beam) : blank_(blank), beam_(beam) {}

  void advance(std::span<const float> row, int64_t frame) {
    std::map<int64_t, size_t> places;
    for (size_t i = 0; i < kept_.size(); ++i) places[kept_[i].prefix] = i;
    std::vector<Prefix> next;
    std::set<std::pair<int64_t, int64_t>> are_kept;
    for (const Prefix& old : kept_) {
      Prefix& same = next.emplace_back(Prefix{.prefix = old.prefix, .in_blank = old.all().then(row[blank_])});
      if (old.prefix == PrefixTree::kEmpty) continue;
      const int64_t token = tree_.last_token(old.prefix);
      same.in_token = old.in_token.then(row[token]);
      same.in_token.last.end = frame + 1;
      const auto parent = places.find(tree_.parent(old.prefix));
      if (parent == places.end()) continue;
      are_kept.emplace(parent->first, token);
      same.in_token.merge(tree_.emit(ready_for(kept_[parent->second], token), frame).then(row[token]));
    }
    const std::vector<int64_t> tokens = likeliest_tokens(row);
    for (const Prefix& old : kept_) {
      for (const int64_t token : tokens) {
        if (are_kept.contains({old.prefix, token})) continue;
        const Alignments longer = ready_for(old, token).then(row[token]);
        if (longer.total > -HUGE_VAL) {
          next.push_back({.prefix = old.prefix, .added = token, .in_token = longer});
        }
      }
    }
    keep_best(next, beam_, [](const Prefix& one) { return one.all().total; });
    for (Prefix& one : next) {
      if (one.added < 0) continue;
      one.prefix = tree_.extend(one.prefix, std::exchange(one.added, -1));
      one.in_token = tree_.emit(one.in_token, frame);
    }
    kept_ = std::move(next);
  }

  [[nodiscard]] std::vector<Transcript> transcripts() const {
    std::vector<Transcript> all;
    for (const Prefix& one : kept_) {
      if (all.empty() || one.all().total > -HUGE_VAL) all.push_back(tree_.transcript(one.prefix, one.all()));
    }
    return all;
  }

 private:
  struct Prefix {
    int64_t prefix = PrefixTree::kEmpty;
    /// A token after `prefix`, which joins the tree only if this candidate is kept.
    int64_t added = -1;
    /// The alignments whose last frame is a blank, and those whose last frame is the last token.
    Alignments in_blank;
    Alignments in_token;

    [[nodiscard]] Alignments all() const {
      Alignments both = in_token;
      both.merge(in_blank);
      return in_token.total == -HUGE_VAL ? in_blank : both;
    }
  };

  /// The alignments after which `token` is a new token. Two equal tokens need a blank between them.
  [[nodiscard]] Alignments ready_for(const Prefix& one, int64_t token) const {
    return token == tree_.last_token(one.prefix) ? one.in_blank : one.all();
  }

  /// One more token than the beam is wide, since a prefix's own last token may add little to it.
  [[nodiscard]] std::vector<int64_t> likeliest_tokens(std::span<const float> row) const {
    std::vector<int64_t> tokens(row.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    tokens.erase(tokens.begin() + blank_);
    keep_best(tokens, beam_ + 1, [&](int64_t token) { return row[token]; });
    return tokens;
  }

  int64_t blank_;
  int64_t beam_;
  PrefixTree tree_;
  std::vector<Prefix> kept_ = {{.in_blank = Alignments::start()}};
};

}  // namespace

std::vector<Transcript> search_ctc(std::span<const float> log_probs, int64_t classes, int64_t blank,
                                   int64_t beam) {
  if (beam == 1) return {likeliest_classes(log_probs, classes, blank)};
  CtcPrefixSearch search(blank, beam);
  for (int64_t frame = 0; frame < std::ssize(log_probs) / classes; ++frame) {
    search.advance(log_probs.subspan(frame * classes, classes), frame);
  }
  return search.transcripts();
}

}  // namespace dtrain::tasks
