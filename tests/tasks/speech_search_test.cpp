// The searches of CTC and of the transducer, against a list of every alignment.
#include <gtest/gtest.h>

#include <numeric>

#include "dtrain/core/random.hpp"
#include "tasks/speech/ctc_search.hpp"
#include "tasks/speech/transducer_search.hpp"
#include "tasks/speech/word_times.hpp"

namespace dtrain::tasks {
namespace {

using TokenList = std::vector<int64_t>;

std::vector<float> random_log_probs(int64_t classes, RandomKey key) {
  RandomGenerator random(key);
  std::vector<float> row(classes);
  for (float& value : row) value = static_cast<float>(std::exp(4 * random.uniform()));
  const float sum = std::accumulate(row.begin(), row.end(), 0.0F);
  for (float& value : row) value = std::log(value / sum);
  return row;
}

/// Adds up alignments by their tokens, and keeps the frames of the likeliest of each.
class EveryAlignment {
 public:
  void add(const Transcript& path) {
    Sum& sum = sums_[path.tokens];
    if (sum.probability == 0 || path.score > sum.likeliest.score) sum.likeliest = path;
    sum.probability += std::exp(path.score);
  }

  /// Requires `found` to be all transcripts, the best first, each with its whole probability.
  void expect_all(const std::vector<Transcript>& found) const {
    ASSERT_EQ(found.size(), sums_.size());
    expect_some(found);
    for (const Transcript& one : found) {
      const Sum& sum = sums_.at(one.tokens);
      EXPECT_NEAR(one.score, std::log(sum.probability), 1e-9);
      for (size_t i = 0; i < one.tokens.size(); ++i) {
        EXPECT_EQ(one.frames[i].begin, sum.likeliest.frames[i].begin);
        EXPECT_EQ(one.frames[i].end, sum.likeliest.frames[i].end);
      }
    }
  }

  /// Requires different transcripts, the best first, none of which has more than its whole probability.
  void expect_some(const std::vector<Transcript>& found) const {
    EXPECT_TRUE(std::ranges::is_sorted(found, std::greater(), &Transcript::score));
    for (const Transcript& one : found) {
      EXPECT_EQ(std::ranges::count(found, one.tokens, &Transcript::tokens), 1);
      EXPECT_LE(one.score, std::log(sums_.at(one.tokens).probability) + 1e-9);
    }
  }

 private:
  struct Sum {
    double probability = 0;
    Transcript likeliest;
  };

  std::map<TokenList, Sum> sums_;
};

EveryAlignment every_ctc_alignment(std::span<const float> log_probs, int64_t classes, int64_t blank) {
  const int64_t frames = std::ssize(log_probs) / classes;
  EveryAlignment all;
  for (int64_t number = 0; number < std::llround(std::pow(classes, frames)); ++number) {
    Transcript path;
    int64_t before = blank;
    for (int64_t frame = 0, digits = number; frame < frames; ++frame, digits /= classes) {
      const int64_t id = digits % classes;
      path.score += log_probs[(frame * classes) + id];
      if (id != blank && id == before) ++path.frames.back().end;
      if (id != blank && id != before) {
        path.tokens.push_back(id);
        path.frames.push_back({.begin = frame, .end = frame + 1});
      }
      before = id;
    }
    all.add(path);
  }
  return all;
}

TEST(CtcSearch, AWideBeamEqualsAnExhaustiveSearch) {
  for (int64_t seed = 0; seed < 72; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t classes = 2 + (seed / 6 % 3);
    const int64_t blank = seed / 18 % classes;
    std::vector<float> log_probs;
    for (int64_t frame = 0; frame < seed % 6; ++frame) {
      std::ranges::copy(random_log_probs(classes, RandomKey(seed).with(frame)),
                        std::back_inserter(log_probs));
    }
    const EveryAlignment all = every_ctc_alignment(log_probs, classes, blank);
    all.expect_all(search_ctc(log_probs, classes, blank, 256));
    for (const int64_t beam : {1, 2, 5}) all.expect_some(search_ctc(log_probs, classes, blank, beam));
  }
}

TEST(CtcSearch, ABeamFindsATranscriptThatNoSingleAlignmentFavours) {
  const std::vector log_probs = {std::log(0.6F), std::log(0.4F), std::log(0.6F), std::log(0.4F)};
  EXPECT_EQ(search_ctc(log_probs, 2, 0, 1).front().tokens, TokenList{});
  const Transcript found = search_ctc(log_probs, 2, 0, 2).front();
  EXPECT_EQ(found.tokens, TokenList{1});
  EXPECT_NEAR(std::exp(found.score), 0.64, 1e-6);
}

/// A transducer of random probabilities for each utterance, frame and context.
struct RandomTransducer {
  static constexpr int64_t kClasses = 3;

  [[nodiscard]] std::vector<float> row(int64_t utterance, int64_t frame, TokenList tokens) const {
    tokens.insert(tokens.begin(), options.context, 0);
    RandomKey key = RandomKey(seed).with(utterance).with(frame);
    for (const int64_t token : std::span(tokens).last(options.context)) key = key.with(token);
    return random_log_probs(kClasses, key);
  }

  [[nodiscard]] std::vector<std::vector<Transcript>> search(const TokenList& frames, int64_t beam) const {
    TransducerSearchOptions chosen = options;
    chosen.beam = beam;
    return search_transducer(frames, chosen, [&](const JoinerQueries& queries) {
      JoinerScores all;
      for (int64_t i = 0; i < std::ssize(queries.frames); ++i) {
        const auto context = queries.contexts.begin() + (i * options.context);
        const std::vector<float> own =
            row(queries.utterances[i], queries.frames[i], {context, context + options.context});
        TokenList tokens = {1, 2};
        keep_best(tokens, beam, [&](int64_t token) { return own[token]; });
        all.blanks.push_back(own[0]);
        for (const int64_t token : tokens) {
          all.tokens.push_back(token);
          all.scores.push_back(own[token]);
        }
      }
      return all;
    });
  }

  /// Lists every alignment, or with `is_greedy` only the one that always takes the likeliest step.
  [[nodiscard]] EveryAlignment alignments(int64_t utterance, int64_t frames, bool is_greedy) const {
    EveryAlignment all;
    for (std::vector<std::pair<Transcript, int64_t>> open = {{}}; !open.empty();) {
      const auto [path, frame] = open.back();
      open.pop_back();
      if (frame == frames) {
        all.add(path);
        continue;
      }
      std::vector<float> own = row(utterance, frame, path.tokens);
      if (std::ranges::count(path.frames, frame, &Range::begin) == options.max_symbols) own.resize(1);
      for (int64_t id = 0; id < std::ssize(own); ++id) {
        if (is_greedy && own[id] < std::ranges::max(own)) continue;
        Transcript& longer = open.emplace_back(path, id == 0 ? frame + 1 : frame).first;
        longer.score += own[id];
        if (id == 0) continue;
        longer.tokens.push_back(id);
        longer.frames.push_back({.begin = frame, .end = frame + 1});
      }
    }
    return all;
  }

  int64_t seed = 0;
  TransducerSearchOptions options;
};

TEST(TransducerSearch, AWideBeamEqualsAnExhaustiveSearchAndABeamOfOneIsGreedy) {
  for (int64_t seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t max_symbols = 1 + (seed % 3);
    const RandomTransducer model{.seed = seed,
                                 .options = {.max_symbols = max_symbols, .context = 1 + (seed / 3 % 3)}};
    const TokenList frames = {1, 6 / max_symbols, 0, 2};
    const auto wide = model.search(frames, 256);
    const auto narrow = model.search(frames, 3);
    const auto greedy = model.search(frames, 1);
    for (int64_t i = 0; i < std::ssize(frames); ++i) {
      const EveryAlignment all = model.alignments(i, frames[i], /*is_greedy=*/false);
      all.expect_all(wide[i]);
      all.expect_some(narrow[i]);
      model.alignments(i, frames[i], /*is_greedy=*/true).expect_all(greedy[i]);
    }
  }
}

TEST(SpeechSearch, ADivergedModelStillGetsATranscript) {
  const auto join = [](const JoinerQueries& queries) {
    const std::vector<float> all(queries.frames.size(), NAN);
    return JoinerScores{.blanks = all, .tokens = TokenList(all.size(), 1), .scores = all};
  };
  for (const int64_t beam : {1, 4}) {
    EXPECT_FALSE(search_ctc(std::vector<float>(12, NAN), 3, 0, beam).empty());
    EXPECT_FALSE(search_transducer(TokenList{4}, {.beam = beam, .max_symbols = 3}, join).front().empty());
  }
}

TEST(WordTimes, AWordLastsFromItsFirstTokenToItsLastAndSpacesBelongToNone) {
  Transcript transcript{.tokens = {1, 2, 3, 1, 1, 3}};
  for (const int64_t frame : {0, 5, 8, 10, 20, 30}) transcript.frames.push_back({frame, frame + 2});
  FieldSpec field;
  EXPECT_EQ(word_times(transcript, field, {0.04, 1.25}).at(1),
            (Json{{"word", "2"}, {"start", 0.2}, {"end", 0.28}}));
  field.legend.vocabulary = shards::Vocabulary("char", {"<unk>", " ", "é", "b"});
  EXPECT_EQ(
      word_times(transcript, field, {0.04, 1.25}),
      (Json{{{"word", "éb"}, {"start", 0.2}, {"end", 0.4}}, {{"word", "b"}, {"start", 1.2}, {"end", 1.25}}}));
  EXPECT_EQ(word_times({}, field, {0.04, 1.25}), Json::array());
}

}  // namespace
}  // namespace dtrain::tasks
