#include "dtrain/shards/dataset.hpp"

#include <future>
#include <numeric>

#include "shards/write.hpp"
#include "support.hpp"

namespace dtrain::shards {
namespace {

/// Writes three shards of 40, 0 and 60 samples. Sample i holds i % 5 copies of the number i.
void write_dataset(const fs::path& folder) {
  std::vector<std::vector<int32_t>> samples(100);
  for (int32_t i = 0; i < 100; ++i) samples[i].assign(i % 5, i);
  const auto write = [&](const char* name, size_t first, size_t count) {
    return write_inputs<std::vector<int32_t>>(folder / name, {.ragged = true, .element = ElementType::int32},
                                              std::span(samples).subspan(first, count), first);
  };
  const Manifest manifest{.shards = {write("a.h5", 0, 40), write("b.h5", 40, 0), write("c.h5", 40, 60)},
                          .fields = {{"input", {}}}};
  manifest.write(folder);
}

TEST(Dataset, PositionsCountThroughTheShardsFromAnyThread) {
  const Scratch scratch;
  write_dataset(scratch.path());
  const auto data = Dataset::open(scratch.path(), {"input"});
  ASSERT_EQ(data->size(), 100);
  const auto read_all = [&] {
    for (int64_t i = 0; i < 100; ++i) {
      const Sample sample = data->at(i);
      EXPECT_EQ(sample.read(0).numbers(), std::vector<double>(i % 5, static_cast<double>(i)));
      EXPECT_EQ(sample.shard->name(sample.index), fmt::format("name {}", i));
    }
  };
  auto other = std::async(std::launch::async, read_all);
  read_all();
  other.get();
}

TEST(Dataset, TheFilesMustBeThoseOfTheManifest) {
  const Scratch scratch;
  write_dataset(scratch.path());
  const auto open = [&] { Dataset::open(scratch.path(), {"input"}); };
  fs::rename(scratch.path() / "a.h5", scratch.path() / "d.h5");
  EXPECT_TRUE(refuses(open, "a.h5 is missing"));
  fs::copy_file(scratch.path() / "c.h5", scratch.path() / "a.h5");
  EXPECT_TRUE(refuses(open, "d.h5 is not in the list"));
  fs::remove(scratch.path() / "d.h5");
  EXPECT_TRUE(refuses(open, "a.h5 has 60 samples, but manifest.json says 40"));
  fs::remove(scratch.path() / "manifest.json");
  EXPECT_TRUE(refuses(open, "did not finish"));
}

TEST(Manifest, DeepNestingIsRefused) {
  const Scratch scratch;
  const fs::path path =
      scratch.file("manifest.json", R"({"format": "dtrain-shards", "x": )" + std::string(100000, '['));
  EXPECT_TRUE(refuses([&] { Manifest::read(path.parent_path()); }, "nested more than 16"));
}

TEST(Vocabulary, CutsByCharacterOrWordAndKnowsWhatItLacks) {
  const Vocabulary letters("char", {"<unk>", "a", "é", " "}, /*lower=*/true);
  EXPECT_EQ(letters.encode(" Aé \t z"), (std::vector<int32_t>{1, 2, 3, 0}));
  EXPECT_EQ(letters.decode(std::vector<int64_t>{2, 3, 1}), "é a");
  const Vocabulary words = Vocabulary::from_json(Vocabulary("word", {"<unk>", "a", "bc"}).to_json());
  EXPECT_EQ(words.encode("bc  A a"), (std::vector<int32_t>{2, 0, 1}));
}

}  // namespace
}  // namespace dtrain::shards
