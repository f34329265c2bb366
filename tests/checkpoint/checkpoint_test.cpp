#include "dtrain/checkpoint/checkpoint.hpp"

#include <ATen/ATen.h>

#include "support.hpp"

namespace dtrain {
namespace {

TEST(Checkpoint, NoFlippedBitAnywhereChangesWhatIsLoadedUnnoticed) {
  const Scratch folder;
  const fs::path path = folder.path() / "step.h5";
  // More than eight in a group, which HDF5 then indexes in another way.
  NamedTensors saved;
  NamedTensors loaded;
  for (int i = 0; i < 10; ++i) {
    saved.emplace_back(fmt::format("model/{}", i), at::full({3, 2}, i + 0.5));
    loaded.emplace_back(saved.back().first, at::empty({3, 2}));
  }
  write_checkpoint(path, {.step = 5, .config = "a = 1", .data = {{"b", 2}}, .progress = {{"c", 3}}}, saved,
                   [] {});
  ASSERT_EQ(find_damage(path, [] {}), std::nullopt);

  const std::string whole = read_file(path);
  for (size_t at = 0; at < whole.size(); at += 3) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(static_cast<unsigned char>(flipped[at]) ^ (1U << (at % 8)));
    // A new file each time: the library knows an open one by its inode.
    const fs::path copy = folder.file(std::to_string(at), flipped);
    if (find_damage(copy, [] {})) continue;
    const CheckpointHeader header = read_header(copy);
    ASSERT_EQ(
        fmt::format("{} {} {}{}", header.step, header.config, to_line(header.data), to_line(header.progress)),
        R"(5 a = 1 {"b":2}{"c":3})");
    load_tensors(copy, loaded, [] {});
    for (size_t i = 0; i < saved.size(); ++i) ASSERT_TRUE(loaded[i].second.equal(saved[i].second)) << at;
  }
}

}  // namespace
}  // namespace dtrain
