#include "transducer_search.hpp"

#include <utility>

namespace dtrain::tasks {
namespace {

/// The search through one utterance. It goes in rounds, in each of which every open hypothesis either emits
/// a token and stays open, or emits a blank and waits for the next frame.
class UtteranceSearch {
 public:
  UtteranceSearch(int64_t frames, const TransducerSearchOptions& options)
      : frames_(frames), options_(options) {}

  [[nodiscard]] bool done() const { return frame_ == frames_; }

  void ask(int64_t utterance, JoinerQueries& queries) const {
    for (const Hypothesis& one : open_) {
      queries.utterances.push_back(utterance);
      queries.frames.push_back(frame_);
      queries.contexts.resize(queries.contexts.size() + options_.context, options_.blank);
      int64_t prefix = one.prefix;
      for (int64_t back = 0; back < options_.context && prefix != PrefixTree::kEmpty; ++back) {
        queries.contexts.rbegin()[back] = tree_.last_token(prefix);
        prefix = tree_.parent(prefix);
      }
    }
  }

  /// Takes one round with the rows of `all` that begin at `row`, and returns the row after them.
  size_t advance(const JoinerScores& all, size_t row) {
    const size_t each = all.tokens.size() / all.blanks.size();
    std::vector<Hypothesis> longer;
    for (const Hypothesis& one : std::exchange(open_, {})) {
      const size_t first = row * each;
      const float blank = all.blanks[row++];
      const size_t choices = emitted_ < options_.max_symbols ? each : 0;
      if (options_.beam > 1 || choices == 0 || !(all.scores[first] > blank)) {
        wait(one.prefix, one.alignments.then(blank));
      }
      for (size_t i = first; i < first + choices; ++i) {
        longer.push_back(
            {.prefix = one.prefix, .added = all.tokens[i], .alignments = one.alignments.then(all.scores[i])});
      }
    }
    keep_best(waiting_, options_.beam, score);
    keep_best(longer, options_.beam, score);
    for (const Hypothesis& one : longer) {
      // A score only falls, so a hypothesis that is behind a full beam cannot enter it.
      if (std::ssize(waiting_) == options_.beam && !(score(one) > score(waiting_.back()))) break;
      open_.push_back(
          {.prefix = tree_.extend(one.prefix, one.added), .alignments = tree_.emit(one.alignments, frame_)});
    }
    ++emitted_;
    if (open_.empty()) {
      open_.swap(waiting_);
      emitted_ = 0;
      ++frame_;
    }
    return row;
  }

  [[nodiscard]] std::vector<Transcript> transcripts() const {
    std::vector<Transcript> all;
    all.reserve(open_.size());
    for (const Hypothesis& one : open_) all.push_back(tree_.transcript(one.prefix, one.alignments));
    return all;
  }

 private:
  struct Hypothesis {
    int64_t prefix = PrefixTree::kEmpty;
    /// A token after `prefix`, which joins the tree only if this candidate is kept.
    int64_t added = -1;
    Alignments alignments;
  };

  static double score(const Hypothesis& one) { return one.alignments.total; }

  void wait(int64_t prefix, const Alignments& alignments) {
    const auto same = std::ranges::find(waiting_, prefix, &Hypothesis::prefix);
    if (same == waiting_.end()) return waiting_.push_back({.prefix = prefix, .alignments = alignments});
    same->alignments.merge(alignments);
  }

  int64_t frames_;
  TransducerSearchOptions options_;
  int64_t frame_ = 0;
  /// The number of tokens that each open hypothesis has emitted in this frame.
  int64_t emitted_ = 0;
  PrefixTree tree_;
  std::vector<Hypothesis> open_ = {{.alignments = Alignments::start()}};
  std::vector<Hypothesis> waiting_;
};

}  // namespace

std::vector<std::vector<Transcript>> search_transducer(
    std::span<const int64_t> frames, const TransducerSearchOptions& options,
    const std::function<JoinerScores(const JoinerQueries&)>& join) {
  std::vector<UtteranceSearch> searches;
  for (const int64_t count : frames) searches.emplace_back(count, options);
  while (!std::ranges::all_of(searches, &UtteranceSearch::done)) {
    JoinerQueries queries;
    for (int64_t i = 0; i < std::ssize(searches); ++i) {
      if (!searches[i].done()) searches[i].ask(i, queries);
    }
    const JoinerScores scores = join(queries);
    size_t row = 0;
    for (UtteranceSearch& search : searches) {
      if (!search.done()) row = search.advance(scores, row);
    }
  }
  std::vector<std::vector<Transcript>> all;
  all.reserve(searches.size());
  for (const UtteranceSearch& search : searches) all.push_back(search.transcripts());
  return all;
}

}  // namespace dtrain::tasks
