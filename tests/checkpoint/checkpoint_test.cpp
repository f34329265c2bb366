#include "dtrain/checkpoint/checkpoint.hpp"

#include <ATen/ATen.h>

#include <map>
#include <set>

#include "dtrain/checkpoint/store.hpp"
#include "one_rank.hpp"
#include "support.hpp"

namespace dtrain::checkpoint {
namespace {

TEST(Checkpoint, NoFlippedBitAnywhereChangesWhatIsLoadedUnnoticed) {
  const Scratch folder;
  const fs::path path = folder.path() / "step.h5";
  // HDF5 indexes a group of more than eight datasets in another way, which this test must cover.
  NamedTensors saved;
  NamedTensors loaded;
  for (int i = 0; i < 10; ++i) {
    saved.emplace_back(fmt::format("model/{}", i), at::full({3, 2}, i + 0.5));
    loaded.emplace_back(saved.back().first, at::empty({3, 2}));
  }
  write_checkpoint(path, {.step = 5, .config = "a = 1", .data = {{"b", 2}}, .progress = {{"c", 3}}}, saved,
                   [] {});
  ASSERT_EQ(find_damage(path, one_rank()), std::nullopt);

  const std::string whole = io::read_file(path);
  for (size_t at = 0; at < whole.size(); at += 3) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(static_cast<unsigned char>(flipped[at]) ^ (1U << (at % 8)));
    // Each copy is a new file, because HDF5 recognises an open file by its inode.
    const fs::path copy = folder.file(std::to_string(at), flipped);
    if (find_damage(copy, one_rank())) continue;
    const CheckpointHeader header = read_header(copy);
    ASSERT_EQ(fmt::format("{} {} {}{}", header.step, header.config, to_json_line(header.data),
                          to_json_line(header.progress)),
              R"(5 a = 1 {"b":2}{"c":3})");
    load_tensors(copy, loaded, [] {});
    for (size_t i = 0; i < saved.size(); ++i) ASSERT_TRUE(loaded[i].second.equal(saved[i].second)) << at;
  }
}

/// The step that each of the folder's checkpoints holds, by its name.
std::map<std::string, int64_t> steps_by_name(const CheckpointStore& store) {
  std::map<std::string, int64_t> steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(store.folder())) {
    if (entry.path().extension() == ".h5") steps[entry.path().filename()] = read_header(entry.path()).step;
  }
  return steps;
}

// In its progress callback, a job that was suspended learns that another job has taken the folder.
TEST(Checkpoint, ASaveCanBeCalledOffBeforeEachOfItsChanges) {
  std::vector<std::map<std::string, int64_t>> outcomes;
  for (int allowed = 0, callbacks = 1; callbacks >= allowed; ++allowed) {
    const Scratch run;
    const CheckpointStore store(run.path());
    io::make_folder(store.folder());
    const auto save = [&](int64_t step, const std::vector<int64_t>& expired,
                          const ProgressCallback& on_progress) {
      write_checkpoint(store.path_of(step),
                       {.step = step, .data = Json::object(), .progress = Json::object()}, {}, on_progress);
      store.publish(step, {.best = step, .expired = expired}, on_progress);
    };
    for (const int64_t step : {1, 2}) save(step, {}, [] {});
    callbacks = 0;
    catch_exception([&] {
      save(3, {1, 2}, [&] {
        if (++callbacks > allowed) throw Error("lost");
      });
    });
    const auto left = steps_by_name(store);
    if (outcomes.empty() || left != outcomes.back()) outcomes.push_back(left);
  }
  const std::pair<std::string, int64_t> first("step-00000001.h5", 1);
  const std::pair<std::string, int64_t> second("step-00000002.h5", 2);
  const std::pair<std::string, int64_t> third("step-00000003.h5", 3);
  const decltype(outcomes) expected = {{first, second, {"latest.h5", 2}, {"best.h5", 2}},
                                       {first, second, third, {"latest.h5", 2}, {"best.h5", 2}},
                                       {first, second, third, {"latest.h5", 3}, {"best.h5", 2}},
                                       {first, second, third, {"latest.h5", 3}, {"best.h5", 3}},
                                       {second, third, {"latest.h5", 3}, {"best.h5", 3}},
                                       {third, {"latest.h5", 3}, {"best.h5", 3}}};
  EXPECT_EQ(outcomes, expected);
}

TEST(Checkpoint, TheLastProgressCallbackComesWhenOnlyTheRenameIsLeft) {
  const Scratch folder;
  std::string at_last_callback;
  write_checkpoint(folder.path() / "step.h5", {.step = 5}, {}, [&] {
    for (const auto& file : fs::directory_iterator(folder.path())) at_last_callback = io::read_file(file);
  });
  EXPECT_EQ(at_last_callback, io::read_file(folder.path() / "step.h5"));
}

TEST(Checkpoint, TidyingRemovesTemporaryFilesUnlessItIsCalledOff) {
  const Scratch run;
  const CheckpointStore store(run.path());
  io::make_folder(store.folder());
  const io::AtomicFile of_any_job(store.path_of(1));
  const io::AtomicFile of_one_job(store.path_of(1), io::AtomicFile::Writers::many);
  for (const fs::path& file : {of_any_job.temporary(), of_one_job.temporary(), store.path_of(2)}) {
    io::write_atomically(file, "");
  }
  const auto names = [&] { return std::set<fs::path>(fs::directory_iterator(store.folder()), {}); };
  const std::set<fs::path> before = names();
  EXPECT_THROW(store.clean_up({store.path_of(2)}, [] { throw Error("lost"); }), Error);
  EXPECT_EQ(names(), before);
  store.clean_up({store.path_of(2)}, [] {});
  EXPECT_EQ(names(), std::set{store.path_of(2) += ".damaged"});
}

}  // namespace
}  // namespace dtrain::checkpoint
