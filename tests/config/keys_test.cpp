#include "dtrain/config/settings.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/sampling/config.hpp"
#include "support.hpp"

namespace dtrain::config {
namespace {

struct Example {
  std::string task = "a";
  double lr = 1;
  bool flip = false;
  fs::path dir;
  std::optional<Duration> warmup;
  sampling::BatchConfig batch;

  Keys keys() {
    Keys all;
    all.add("task", task, "").one_of({"a", "b"});
    all.add("optim.lr", lr, "").between(-5, 5);
    all.add("run.flip", flip, "");
    all.add("run.dir", dir, "");
    all.add("run.warmup", warmup, "auto", "");
    batch.declare(all);
    return all;
  }
};

Example from_flags(const std::vector<std::string>& arguments) {
  Example example;
  const Keys keys = example.keys();
  keys.apply(parse_command_line(arguments, keys).settings);
  return example;
}

Example from_ini(std::string_view text) {
  Example example;
  example.keys().apply(parse_ini(text, "f.ini"));
  return example;
}

TEST(Flags, TakeEitherFormAndTheLastWins) {
  const Example example = from_flags(
      {"--optim.lr=2", "--optim.lr", "-1.5", "--run.flip", "--run.dir", "x", "--run.dir=", "--task", "B"});
  EXPECT_EQ(example.lr, -1.5);
  EXPECT_TRUE(example.flip);
  EXPECT_EQ(example.dir, "");
  EXPECT_EQ(example.task, "b");
  EXPECT_FALSE(from_flags({"--run.flip", "false"}).flip);
}

TEST(Flags, TheBatchUnitGivenLastWins) {
  EXPECT_EQ(from_flags({"--batch.size", "8", "--batch.tokens", "99"}).batch.size, std::nullopt);
  EXPECT_EQ(from_flags({"--batch.tokens", "99", "--batch.size", "8"}).batch.tokens, std::nullopt);
  EXPECT_EQ(from_ini("[batch]\nsize = 8\ntokens =\n").batch.size, 8);
}

TEST(Flags, WrongOnesAreNamedWithTheRemedy) {
  EXPECT_TRUE(refuses([] { from_flags({"--optim.rl", "1"}); }, "Did you mean --optim.lr?"));
  EXPECT_TRUE(refuses([] { from_flags({"--lr", "1"}); }, "Did you mean --optim.lr?"));
  EXPECT_TRUE(refuses([] { from_flags({"--optim.lr"}); }, "--optim.lr"));
  EXPECT_TRUE(refuses([] { from_flags({"--run.dir", "--task", "a"}); }, "--run.dir"));
  EXPECT_TRUE(
      refuses([] { from_flags({"--optim.lr", "0,1"}); }, "--optim.lr cannot be '0,1': write a number"));
  EXPECT_TRUE(refuses([] { from_flags({"--optim.lr", "6"}); }, "at most 5"));
  EXPECT_TRUE(refuses([] { from_flags({"--task", "c"}); }, "choose from a, b"));
}

TEST(Ini, ReadsCommentsQuotesAndAnyCase) {
  const Example example = from_ini(
      "; top\ntask=b # why\r\n[ Optim ] ; here\n  LR = 3\n[run]\ndir = \"a #1\" # there\nwarmup = AUTO\n");
  EXPECT_EQ(example.task, "b");
  EXPECT_EQ(example.lr, 3);
  EXPECT_EQ(example.dir, "a #1");
  EXPECT_EQ(from_ini("[run]\ndir = a#1").dir, "a#1");
}

TEST(Ini, FaultsAreNamedByLine) {
  EXPECT_TRUE(refuses([] { from_ini("[optim]\n\nlr: 3"); }, "f.ini:3: cannot read 'lr: 3'"));
  EXPECT_TRUE(
      refuses([] { from_ini("[optim]\nlr = 1\nlr = 2"); }, "f.ini:3: optim.lr was already set at f.ini:2"));
  EXPECT_TRUE(refuses([] { from_ini("[optim]\ntask = a"); }, "Did you mean task? It goes above"));
  EXPECT_TRUE(refuses([] { from_ini("[run]\ndir = \"runs/open"); }, "f.ini:2: the quotes"));
  EXPECT_TRUE(refuses([] { from_ini("[optim\nlr = 1"); }, "f.ini:1"));
}

TEST(Ini, ReadsBackAnyValueThatItWrote) {
  constexpr std::string_view kLetters = "ab /#;=\"'[]\t";
  RandomGenerator random(RandomKey(2));
  for (int i = 0; i < 3000; ++i) {
    Example written;
    std::string dir;
    for (int64_t n = random.below(8); n > 0; --n) dir += kLetters[random.below(kLetters.size())];
    written.dir = dir;
    written.lr = random.uniform();
    const Example read = from_ini(written.keys().ini());
    ASSERT_EQ(read.dir.string(), dir);
    ASSERT_EQ(read.lr, written.lr);
  }
}

TEST(Ini, ScrambledTextIsReadOrRefusedAsInput) {
  const std::string valid = Example().keys().ini();
  RandomGenerator random(RandomKey(3));
  int refused = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string text = valid;
    for (int n = 0; n < 2; ++n) text[random.below(std::ssize(text))] = static_cast<char>(random.below(256));
    refused += refuses([&] { from_ini(text); }, "f.ini:") ? 1 : 0;
  }
  EXPECT_GT(refused, 1500);
}

}  // namespace
}  // namespace dtrain::config
