#include "beam_search.hpp"

#include <cmath>

namespace dtrain::tasks {

void DecodeConfig::declare(config::Keys& keys) {
  keys.add("decode.length_penalty", length_penalty,
           "α: a finished hypothesis is ranked by its log-probability ÷ ((5 + length) / 6)^α")
      .between(0, 10)
      .resume(config::OnResume::free);
  keys.add("decode.max_ratio", max_ratio,
           "an output may be this many times as long as its input, plus decode.max_extra")
      .between(0, 1000)
      .resume(config::OnResume::free);
  keys.add("decode.max_extra", max_extra, "auto",
           "tokens that an output may have beyond decode.max_ratio times its input; auto is 10, or what the "
           "training targets need")
      .between(0, 1 << 16)
      .resume(config::OnResume::free);
}

BeamSearch::BeamSearch(const SearchConfig& search, const DecodeConfig& config,
                       std::span<const int64_t> source_lengths)
    : search_(search), config_(config) {
  for (const int64_t length : source_lengths) {
    unfinished_.push_back(std::ssize(sentences_));
    sentences_.push_back({.limit = static_cast<int64_t>(config.max_ratio * static_cast<double>(length)) +
                                   config.max_extra.value_or(DecodeConfig::kLeastExtra)});
  }
}

BeamSearch::Survivors BeamSearch::advance(const TopTokens& choices) {
  const size_t each = choices.tokens.size() / unfinished_.size();
  const int64_t width = std::ssize(sentences_[unfinished_.front()].hypotheses);
  Survivors next;
  std::vector<int64_t> still_open;
  for (int64_t index = 0; index < std::ssize(unfinished_); ++index) {
    Sentence& sentence = sentences_[unfinished_[index]];
    const std::vector<Candidate> kept =
        extend(sentence, {.tokens = choices.tokens.subspan(index * each, each),
                          .scores = choices.scores.subspan(index * each, each)});
    if (kept.empty()) continue;
    std::vector<Hypothesis> longer;
    for (const Candidate& candidate : kept) {
      longer.push_back({.tokens = sentence.hypotheses[candidate.parent].tokens, .score = candidate.score});
      longer.back().tokens.push_back(candidate.token);
      next.parents.push_back((index * width) + candidate.parent);
      next.tokens.push_back(candidate.token);
    }
    sentence.hypotheses = std::move(longer);
    next.sentences.push_back(index);
    still_open.push_back(unfinished_[index]);
  }
  unfinished_ = std::move(still_open);
  return next;
}

std::vector<BeamSearch::Candidate> BeamSearch::extend(Sentence& sentence, const TopTokens& choices) const {
  const int64_t each = std::ssize(choices.tokens) / std::ssize(sentence.hypotheses);
  std::vector<Candidate> candidates;
  for (int64_t i = 0; i < std::ssize(choices.tokens); ++i) {
    const double score = sentence.hypotheses[i / each].score + choices.scores[i];
    // A diverged model gives NaN scores, which cannot be sorted.
    candidates.push_back(
        {.score = std::isnan(score) ? -HUGE_VAL : score, .parent = i / each, .token = choices.tokens[i]});
  }
  std::ranges::stable_sort(candidates, std::greater<>(), &Candidate::score);

  const int64_t length = std::ssize(sentence.hypotheses.front().tokens);
  const double penalty = std::pow(static_cast<double>(5 + length + 1) / 6, config_.length_penalty);
  if (length == sentence.limit) {
    std::vector<bool> is_finished(sentence.hypotheses.size());
    for (const Candidate& candidate : candidates) {
      if (!is_finished[candidate.parent]) finish(sentence, candidate, penalty);
      is_finished[candidate.parent] = true;
    }
    return {};
  }
  std::vector<Candidate> kept;
  for (int64_t rank = 0; rank < std::ssize(candidates) && std::ssize(kept) < search_.beam; ++rank) {
    const Candidate& candidate = candidates[rank];
    if (candidate.token != kEnd) {
      kept.push_back(candidate);
    } else if (rank < search_.beam) {
      finish(sentence, candidate, penalty);
    }
  }
  // With a confident model even unlikely endings rank high, so their number alone must not stop the search.
  if (sentence.finished >= search_.beam &&
      (kept.empty() || kept.front().score / penalty <= sentence.best.front().score)) {
    kept.clear();
  }
  return kept;
}

void BeamSearch::finish(Sentence& sentence, const Candidate& last, double penalty) const {
  ++sentence.finished;
  const double score = last.score / penalty;
  sentence.best.insert(
      std::ranges::upper_bound(sentence.best, score, std::greater<>(), &Output::score),
      {.tokens = sentence.hypotheses[last.parent].tokens, .score = score, .cut_short = last.token != kEnd});
  if (std::ssize(sentence.best) > search_.nbest) sentence.best.pop_back();
}

std::vector<std::vector<BeamSearch::Output>> BeamSearch::outputs() const {
  std::vector<std::vector<Output>> all;
  all.reserve(sentences_.size());
  for (const Sentence& sentence : sentences_) all.push_back(sentence.best);
  return all;
}

}  // namespace dtrain::tasks
