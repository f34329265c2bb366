#include "dtrain/shards/dataset_files.hpp"

#include "support.hpp"

namespace dtrain::shards {
namespace {

using Names = std::vector<std::string>;

class Globs : public testing::Test {
 protected:
  void make(const Names& names) const {
    for (const std::string& name : names) {
      fs::create_directories((root / name).parent_path());
      io::write_atomically(root / name, "");
    }
  }

  /// Makes empty files a.h5 and b.h5, and a manifest that gives them `samples` and `samples` + 1 samples.
  void make_shards(const std::string& folder, int64_t samples, const Names& classes) const {
    make({folder + "/a.h5", folder + "/b.h5"});
    const Manifest manifest{
        .mixed = true,
        .shards = {{.file = "b.h5", .samples = samples + 1}, {.file = "a.h5", .samples = samples}},
        .fields = {{"target", {.classes = classes}}}};
    manifest.write(root / folder);
  }

  [[nodiscard]] Names files(const std::string& pattern) const {
    Names names;
    for (const fs::path& file : DatasetFiles::find(root / pattern).files) {
      names.push_back(file.lexically_relative(root));
    }
    return names;
  }

  [[nodiscard]] testing::AssertionResult refused(const std::string& pattern, std::string_view words) const {
    return refuses([&] { DatasetFiles::find(root / pattern); }, words);
  }

  Scratch scratch;
  /// The brackets test that an existing path is taken literally: as a glob, this name would not match itself.
  fs::path root = scratch.path() / "my [old] data";
};

TEST_F(Globs, MatchFilesOfAnyExtensionInNameOrder) {
  make({"runs/b/sim-0001.nc", "runs/a/sim-0010.hdf5", "runs/a/sim-0002.hdf5", "runs/a/sim-0100.hdf5",
        "runs/.old/sim-0001.hdf5", "runs/a/deep/sim-0003.hdf5", "runs/notes"});
  EXPECT_EQ(files("runs/*/sim-00??.*"),
            (Names{"runs/a/sim-0002.hdf5", "runs/a/sim-0010.hdf5", "runs/b/sim-0001.nc"}));
  EXPECT_EQ(files("runs/[!a]/*"), Names{"runs/b/sim-0001.nc"});
  EXPECT_EQ(files("runs/*/sim-0100.hdf5"), Names{"runs/a/sim-0100.hdf5"});
  EXPECT_EQ(files("**/sim-000[1-3].hdf5"), (Names{"runs/a/deep/sim-0003.hdf5", "runs/a/sim-0002.hdf5"}));
  EXPECT_EQ(files("runs/b/**"), Names{"runs/b/sim-0001.nc"});
}

TEST_F(Globs, APathThatExistsIsNoPattern) {
  make({"run[1].h5", "run1.h5"});
  EXPECT_EQ(files("run[1].h5"), Names{"run[1].h5"});
  EXPECT_EQ(files("run[12].h5"), Names{"run1.h5"});
}

TEST_F(Globs, AFileCountsOnceThoughALinkLeadsToItToo) {
  make({"1/sim.h5", "2/sim.h5"});
  fs::create_directory_symlink("2", root / "latest");
  EXPECT_EQ(files("*/sim.h5"), (Names{"1/sim.h5", "2/sim.h5"}));
}

TEST_F(Globs, NoMatchSaysWhichPartIsWrong) {
  make({"runs/a/sim.h5"});
  EXPECT_TRUE(refused("runs/*/*.hdf5", "no file matches " + (root / "runs/*/*.hdf5. Check").string()));
  EXPECT_TRUE(refused("run/*/*.h5", "there is nothing like " + (root / "run. ").string()));
  EXPECT_TRUE(refused("runs/*", "matches only folders"));
}

TEST_F(Globs, TheToolsShardsKeepTheirManifests) {
  make_shards("one", 10, {"cat", "dog"});
  make_shards("two", 20, {"cat", "dog"});
  EXPECT_TRUE(DatasetFiles::find(root / "one/*").mixed());
  const DatasetFiles both = DatasetFiles::find(root / "*/*.h5");
  EXPECT_FALSE(both.mixed());
  EXPECT_EQ(both.metadata("/target").classes, (Names{"cat", "dog"}));
  std::vector<int64_t> sizes;
  for (const Manifest::Entry& entry : both.manifest.value_or(Manifest{}).shards) {
    sizes.push_back(entry.samples);
  }
  EXPECT_EQ(sizes, (std::vector<int64_t>{10, 11, 20, 21}));

  make({"plain/a.h5"});
  EXPECT_TRUE(refused("*/a.h5", "which no manifest.json lists"));
  make_shards("three", 30, {"dog", "cat"});
  EXPECT_TRUE(refused("t*/a.h5", "different vocabularies, classes"));
}

TEST_F(Globs, CopiesOfFilesWithOneNameDoNotCollide) {
  make({"a/out/more.h5", "a/out/sim.h5", "b/out/sim.h5"});
  using Paths = std::vector<fs::path>;
  EXPECT_EQ(DatasetFiles::find(root / "*/out/*").paths_of_copies("to"),
            (Paths{"to/0-out/more.h5", "to/0-out/sim.h5", "to/1-out/sim.h5"}));
  EXPECT_EQ(DatasetFiles::find(root / "a/out").paths_of_copies("to"), (Paths{"to/more.h5", "to/sim.h5"}));
}

}  // namespace
}  // namespace dtrain::shards
