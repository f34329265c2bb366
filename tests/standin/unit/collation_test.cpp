// A task must write a GPU's batch directly into pinned memory, rather than copy it there afterwards.
#include <ATen/ATen.h>

#include "contract/rig.hpp"
#include "dtrain/loader/detection.hpp"
#include "dtrain/shards/shard_writer.hpp"
#include "dtrain/tasks/task.hpp"
#include "images/noise.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

struct StoredField {
  std::string name;
  FieldLayout layout;
  std::vector<std::byte> bytes;
};

StoredField ones(std::string name, std::vector<int64_t> shape, bool ragged = false, int32_t value = 1) {
  const std::vector<int32_t> numbers(product(shape), value);
  const std::span<const std::byte> bytes = bytes_of_elements(numbers);
  return {.name = std::move(name),
          .layout = {.ragged = ragged, .shape = std::move(shape), .element = ElementType::int32},
          .bytes = {bytes.begin(), bytes.end()}};
}

StoredField jpeg() {
  return {.name = "input",
          .layout = {.ragged = true, .element = ElementType::uint8, .encoded = true},
          .bytes = images::encode_jpeg(images::noise({.width = 32, .height = 32}).view(), 90)};
}

void write_one_sample(const fs::path& path, std::vector<StoredField> fields) {
  std::ranges::sort(fields, {}, &StoredField::name);
  shards::FieldLayouts layouts;
  shards::SampleParts parts;
  std::vector<int64_t> sizes;
  for (const StoredField& field : fields) {
    layouts[field.name] = field.layout;
    sizes.push_back(std::ssize(parts.emplace_back(field.bytes)));
  }
  // A shard stores two more parts for each sample, its name and its original text. Both are empty here.
  parts.resize(parts.size() + 2);
  sizes.resize(parts.size());
  shards::ShardWriter writer(path, layouts, 1, sizes);
  writer.add(parts);
  shards::Manifest manifest{.shards = {writer.commit()}};
  for (const StoredField& field : fields) manifest.fields[field.name] = {};
  manifest.write(path.parent_path());
}

/// Expects the task to put a batch's tensor in pinned memory if, and only if, the batch is for a GPU.
void expect_pinned(const std::string& task_name, const std::vector<StoredField>& fields, size_t tensor = 0) {
  const Scratch scratch;
  write_one_sample(scratch.path() / "shard.h5", fields);
  const TaskKind& kind = task_kind(task_name);
  TaskSetup setup{.model = {.name = kind.models.front(), .width = 8}};
  setup.model.resolve();
  std::vector<std::string> names;
  for (const StoredField& field : fields) {
    setup.data.fields.push_back({.layout = field.layout, .ids = 2, .name = names.emplace_back(field.name)});
  }
  const auto data = Dataset::open(scratch.path() / "shard.h5", names);
  const std::unique_ptr<Task> task = kind.make(setup);
  const std::array<int64_t, 2> positions = {0, 0};
  const Samples samples(*data, positions);
  EXPECT_TRUE(task->collate(samples, {.gpu = rig().device.torch}).tensors.at(tensor).is_pinned());
  EXPECT_FALSE(task->collate(samples, {}).tensors.at(tensor).is_pinned());
}

TEST(Collation, ImagesAreWrittenInPinnedMemory) { expect_pinned("classify", {jpeg(), ones("target", {})}); }

TEST(Collation, ArraysAndTheirTargetsAreWrittenInPinnedMemory) {
  for (const size_t tensor : {0, 1}) {
    expect_pinned("regress", {ones("input", {5}), ones("target", {3})}, tensor);
  }
}

TEST(Collation, SpectrogramsAreWrittenInPinnedMemory) {
  expect_pinned("ctc", {ones("input", {16}, /*ragged=*/true), ones("target", {}, /*ragged=*/true)});
}

TEST(Collation, DetectionBatchesAreWrittenInPinnedMemory) {
  expect_pinned("detect", {jpeg(), ones("target", {}, /*ragged=*/true), ones("boxes", {4}, /*ragged=*/true),
                           ones("size", {2}, /*ragged=*/false, 32), ones("crowd", {}, /*ragged=*/true, 0),
                           ones("area", {}, /*ragged=*/true), ones("id", {})});
}

}  // namespace
}  // namespace dtrain
