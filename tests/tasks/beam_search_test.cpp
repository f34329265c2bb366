#include "tasks/sequences/beam_search.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "dtrain/core/random.hpp"

namespace dtrain::tasks {
namespace {

/// A model that gives each prefix of each sentence a random distribution of its own.
struct RandomTranslator {
  RandomKey key;
  int64_t ids = 0;
  double sharpness = 1;

  [[nodiscard]] std::vector<float> next(int64_t sentence, const std::vector<int64_t>& prefix) const {
    RandomKey own = key.with(sentence);
    for (const int64_t token : prefix) own = own.with(token);
    RandomGenerator random(own);
    std::vector<float> scores(ids);
    double total = 0;
    for (float& score : scores) total += std::exp(score = static_cast<float>(sharpness * random.uniform()));
    for (float& score : scores) score -= static_cast<float>(std::log(total));
    return scores;
  }
};

/// Scores every sequence of up to `limit` tokens, and sorts them.
std::vector<BeamSearch::Output> every_translation(const RandomTranslator& model, int64_t sentence,
                                                  int64_t limit, double alpha) {
  std::vector<BeamSearch::Output> all = {{}};
  for (size_t i = 0; i < all.size(); ++i) {
    const BeamSearch::Output prefix = all[i];
    const std::vector<float> next = model.next(sentence, prefix.tokens);
    const bool is_longest = std::ssize(prefix.tokens) == limit;
    const float last = is_longest ? std::ranges::max(next) : next[BeamSearch::kEnd];
    all[i].score =
        (prefix.score + last) / std::pow(1 + (static_cast<double>(prefix.tokens.size()) / 6), alpha);
    all[i].cut_short = last > next[BeamSearch::kEnd];
    for (int64_t token = 1; token < model.ids && !is_longest; ++token) {
      all.push_back({.tokens = prefix.tokens, .score = prefix.score + next[token]});
      all.back().tokens.push_back(token);
    }
  }
  std::ranges::sort(all, std::greater<>(), &BeamSearch::Output::score);
  return all;
}

/// Drives a search as the task does, following its hypotheses only through `Survivors`.
std::vector<std::vector<BeamSearch::Output>> run_beams(const RandomTranslator& model, BeamSearch search,
                                                       int64_t sentences) {
  std::vector<std::pair<int64_t, std::vector<int64_t>>> rows(sentences);
  for (int64_t i = 0; i < sentences; ++i) rows[i].first = i;
  while (!search.done()) {
    std::vector<int64_t> tokens;
    std::vector<float> scores;
    for (const auto& [sentence, prefix] : rows) {
      const std::vector<float> next = model.next(sentence, prefix);
      std::vector<int64_t> order(model.ids);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, std::greater<>(), [&](int64_t token) { return next[token]; });
      order.resize(std::min(model.ids, search.tokens_needed()));
      for (const int64_t token : order) scores.push_back(next[tokens.emplace_back(token)]);
    }
    const BeamSearch::Survivors open = search.advance({.tokens = tokens, .scores = scores});
    const auto parents = std::exchange(rows, {});
    for (size_t i = 0; i < open.parents.size(); ++i) {
      rows.emplace_back(parents[open.parents[i]]).second.push_back(open.tokens[i]);
    }
  }
  return search.outputs();
}

void expect_same_translations(std::span<const BeamSearch::Output> found,
                              std::span<const BeamSearch::Output> expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_EQ(found[i].tokens, expected[i].tokens);
    EXPECT_NEAR(found[i].score, expected[i].score, 1e-9);
    EXPECT_EQ(found[i].cut_short, expected[i].cut_short);
  }
}

RandomTranslator translator_of(int64_t seed) {
  return {.key = RandomKey(seed), .ids = 2 + (seed % 4), .sharpness = seed % 3 == 0 ? 8.0 : 2.0};
}

TEST(TranslationSearch, ABeamAsWideAsTheNumberOfOutputsIsExhaustive) {
  const std::vector<int64_t> limits = {2, 0, 3, 1};
  for (int64_t seed = 0; seed < 140; ++seed) {
    SCOPED_TRACE(seed);
    const RandomTranslator model = translator_of(seed);
    const double alpha = static_cast<double>(seed % 7) / 2;
    const int64_t outputs = std::ssize(every_translation(model, 0, 3, alpha));
    const SearchConfig wide{.beam = outputs, .nbest = seed % 5 == 0 ? outputs : 1 + (seed % outputs)};
    const BeamSearch search(wide, {.length_penalty = alpha, .max_ratio = 1, .max_extra = 0}, limits);
    const auto found = run_beams(model, search, std::ssize(limits));
    for (int64_t i = 0; i < std::ssize(limits); ++i) {
      std::vector<BeamSearch::Output> expected = every_translation(model, i, limits[i], alpha);
      expected.resize(std::min(std::ssize(expected), wide.nbest));
      expect_same_translations(found[i], expected);
    }
  }
}

TEST(TranslationSearch, ANarrowBeamListsDistinctOutputsWithTheirTrueScoresAndTheSameBest) {
  const std::vector<int64_t> limits = {4};
  const DecodeConfig config{.max_ratio = 1, .max_extra = 0};
  for (int64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const RandomTranslator model = translator_of(seed);
    const int64_t beam = 1 + (seed % 5);
    const auto list = run_beams(model, BeamSearch({.beam = beam, .nbest = beam}, config, limits), 1).front();
    EXPECT_EQ(std::ssize(list), beam);
    std::vector<BeamSearch::Output> expected = every_translation(model, 0, 4, 1);
    std::erase_if(expected, [&](const BeamSearch::Output& one) {
      return std::ranges::count(list, one.tokens, &BeamSearch::Output::tokens) == 0;
    });
    expect_same_translations(list, expected);
    expect_same_translations(run_beams(model, BeamSearch({.beam = beam}, config, limits), 1).front(),
                             std::span(list).first(1));
  }
}

}  // namespace
}  // namespace dtrain::tasks
