#include <set>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/duration.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

TEST(Duration, ReadsEachUnit) {
  EXPECT_EQ(Duration::parse("10epochs"), Duration::epochs(10));
  EXPECT_EQ(Duration::parse("0.5 Epoch"), Duration::epochs(0.5));
  EXPECT_EQ(Duration::parse("1e3steps"), Duration::steps(1000));
  EXPECT_EQ(Duration::parse("30min"), Duration::seconds(1800));
  EXPECT_EQ(Duration::parse("20s"), Duration::seconds(20));
  EXPECT_EQ(Duration::parse("2h"), Duration::seconds(7200));
}

TEST(Duration, RefusesWhatIsNotOne) {
  for (const char* text : {"", "10", "steps", "10m", "10ms", "10ss", "1,5epochs", "1h30min", "nansteps"}) {
    EXPECT_TRUE(refuses([&] { Duration::parse(text); }, "a number and a unit")) << text;
  }
  EXPECT_TRUE(refuses([] { Duration::parse("-1steps"); }, "between 0"));
  EXPECT_TRUE(refuses([] { Duration::parse("1.5steps"); }, "whole"));
}

TEST(Duration, ReadsWhatItWrites) {
  RandomGenerator random(RandomKey(1));
  for (int i = 0; i < 1000; ++i) {
    const auto whole = static_cast<double>(random.below(100000));
    for (const Duration span :
         {Duration::steps(whole), Duration::epochs(random.uniform() * whole), Duration::seconds(whole)}) {
      EXPECT_EQ(Duration::parse(span.str()), span);
    }
  }
}

TEST(Duration, RoundsUpButNotForRoundingError) {
  EXPECT_EQ(Duration::epochs(0.5).in_steps(7), 4);
  EXPECT_EQ(Duration::epochs(1.1).in_steps(100), 110);
}

TEST(Random, KeysDifferByEveryPartAndByTheirOrder) {
  std::set<uint64_t> seen;
  for (int seed = 0; seed < 20; ++seed) {
    for (int a = 0; a < 20; ++a) {
      for (int b = 0; b < 20; ++b) seen.insert(RandomKey(seed).with(a).with(b).bits());
    }
  }
  EXPECT_EQ(seen.size(), 8000U);
}

TEST(Random, ShufflesIntoEveryOrderAboutEquallyOften) {
  std::map<std::vector<int>, int> counts;
  for (int i = 0; i < 6000; ++i) {
    std::vector items = {0, 1, 2};
    RandomGenerator(RandomKey(0).with(i)).shuffle(std::span(items));
    ++counts[items];
  }
  ASSERT_EQ(counts.size(), 6U);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);
}

TEST(SplitRange, CoversEverythingEvenly) {
  EXPECT_EQ(split_range(10, 0, 4).size(), 2);
  EXPECT_EQ(split_range(10, 1, 4).begin, 2);
  EXPECT_EQ(split_range(10, 1, 4).size(), 3);
  EXPECT_EQ(split_range(10, 3, 4).end, 10);
}

TEST(Text, NumbersMustBeWhole) {
  EXPECT_EQ(parse_integer(" +12 "), 12);
  EXPECT_EQ(parse_real("-1e-3"), -0.001);
  for (const char* text : {"", "1.5", "12x", "1,000", "+-1", "99999999999999999999"}) {
    EXPECT_FALSE(parse_integer(text)) << text;
  }
  for (const char* text : {"nan", "inf", "0,1", "1e999"}) EXPECT_FALSE(parse_real(text)) << text;
}

TEST(Text, AnExcerptIsCutBetweenCharacters) {
  const std::string start(78, 'a');
  EXPECT_EQ(excerpt(start + "é"), "'" + start + "é'");
  EXPECT_EQ(excerpt(start + "éb"), "'" + start + "é...'");
  EXPECT_EQ(excerpt(start + "bé"), "'" + start + "b...'");
  EXPECT_EQ(excerpt(start + "b😀c"), "'" + start + "b...'");
}

TEST(Text, UsersTextStaysTextInMessagesAndCommands) {
  EXPECT_EQ(excerpt("a\x1b[2Jé\xff"), "'a\\x1b[2Jé\\xff'");
  EXPECT_EQ(shell_quote("runs/a-1"), "runs/a-1");
  EXPECT_EQ(shell_quote("it's $(x)"), "'it'\\''s $(x)'");
}

TEST(Units, ReadAsPeopleWriteThem) {
  EXPECT_EQ(with_commas(-123456), "-123,456");
  EXPECT_EQ(pluralize(1, "rank"), "1 rank");
  EXPECT_EQ(pluralize(1000, "class"), "1,000 classes");
  EXPECT_EQ(duration_text(59.6), "1m00s");
  EXPECT_EQ(duration_text(7620), "2h07m");
}

}  // namespace
}  // namespace dtrain
