#include "dtrain/shards/file_contents.hpp"

#include "dtrain/shards/shard.hpp"
#include "support.hpp"

namespace dtrain::shards {
namespace {

using Names = std::vector<std::string>;

/// Writes a file with arrays of zeros of these lengths, plus a text and a scalar, which are not fields.
fs::path write_file(const Scratch& scratch, const std::vector<std::pair<std::string, int>>& lengths) {
  const fs::path path = scratch.path() / "file.h5";
  h5::Writer writer(path);
  for (const auto& [name, length] : lengths) {
    writer.write_array(name, ElementType::int64, std::vector<int64_t>{length},
                       std::vector<std::byte>(length * sizeof(int64_t)));
  }
  writer.write_text("notes", "a text");
  writer.write_array("seed", ElementType::uint8, {}, std::vector<std::byte>(1));
  writer.write_attribute("format_version", 1);
  writer.commit();
  return path;
}

TEST(FileContents, FieldsAreListedByPathInNameOrder) {
  const Scratch scratch;
  const fs::path path = write_file(scratch, {{"sim/z", 5},
                                             {"name/id", 5},
                                             {"hits/values", 9},
                                             {"hits/offsets", 6},
                                             {"hits/weight", 5},
                                             {"grid", 7}});
  EXPECT_EQ(Shard::fields_in(path), (Names{"grid", "hits", "hits/weight", "name/id", "sim/z"}));
  EXPECT_EQ(Shard::sample_fields(path), (Names{"hits", "hits/weight", "name/id", "sim/z"}));
}

TEST(FileContents, TheShardToolsOwnDatasetsAreNotFields) {
  const Scratch scratch;
  const fs::path path =
      write_file(scratch, {{"a/b", 2}, {"checksum/a/b", 2}, {"name/values", 2}, {"name/offsets", 3}});
  EXPECT_EQ(Shard::fields_in(path), Names{"a/b"});
}

TEST(FileContents, InputSetsTheCountOfSamplesThoughAnotherIsCommoner) {
  const Scratch scratch;
  const fs::path path = write_file(scratch, {{"input", 4}, {"mass", 4}, {"x", 8}, {"y", 8}, {"z", 8}});
  EXPECT_EQ(Shard::sample_fields(path), (Names{"input", "mass"}));
}

TEST(FileContents, ATieBetweenCountsIsNotGuessed) {
  const Scratch scratch;
  const fs::path path = write_file(scratch, {{"a", 4}, {"b", 4}, {"c", 3}, {"x", 8}, {"y", 8}});
  EXPECT_TRUE(refuses([&] { Shard::sample_fields(path); }, "8 (x, y) or 4 (a, b). Set data.fields"));
  EXPECT_TRUE(refuses([&] { Shard::sample_fields(write_file(scratch, {})); }, "has no field"));
}

}  // namespace
}  // namespace dtrain::shards
