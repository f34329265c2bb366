
#include "dtrain/core/parallel.hpp"
#include "dtrain/shards/dataset_files.hpp"
#include "dtrain/shards/shard.hpp"
#include "staged_samples.hpp"
#include "stratify.hpp"

namespace dtrain::convert {
namespace {

constexpr int64_t kBytesPerShard = int64_t{256} << 20;
constexpr int64_t kSamplesPerSmallShard = 4096;
constexpr int64_t kMaxSmallShards = 16;

int64_t default_shards(const StagedSamples& staged_samples, std::span<const int64_t> samples, size_t fields) {
  const std::vector<int64_t> bytes = staged_samples.bytes(samples);
  return std::max(ceil_div(sum(std::span(bytes).first(fields)), kBytesPerShard),
                  std::min(ceil_div(std::ssize(samples), kSamplesPerSmallShard), kMaxSmallShards));
}

shards::Manifest::Entry entry_of(const fs::path& path, const shards::FieldLayouts& fields) {
  std::vector<std::string> names;
  for (const auto& [name, layout] : fields) names.push_back(name);
  const shards::Shard shard(path, names);
  return {.file = path.filename(), .samples = shard.size(), .checksum = shard.combined_checksum()};
}

}  // namespace

StagedShards write_shards(const StagedSamples& staged_samples, std::vector<int64_t> samples,
                          std::optional<int64_t> count, const ImportContext& context, const fs::path& work) {
  const int64_t shards = count ? *count : default_shards(staged_samples, samples, context.fields().size());
  RandomKey plan = RandomKey(shards).with(checksum(bytes_of_elements(samples)));
  for (const fs::path& part_file : context.part_files()) plan = plan.with(part_file.filename().string());
  StagedShards staged{.folder = work / fmt::format("shards-{:016x}", plan.bits()),
                      .entries = std::vector<shards::Manifest::Entry>(shards),
                      .samples = std::ssize(samples)};
  io::make_folder(staged.folder);
  staged.reused = std::ssize(shards::shard_files(staged.folder));

  const std::vector<std::vector<int64_t>> mixed =
      stratified_shards(std::move(samples), staged_samples.strata(), shards);
  const size_t digits = std::max<size_t>(std::to_string(shards - 1).size(), 4);
  context.progress().begin("writing shards", shards);
  for_each_in_parallel(shards, context.options().threads, [&](int64_t shard) {
    const fs::path path = staged.folder / fmt::format("shard-{:0{}}.h5", shard, digits);
    if (fs::exists(path)) {
      staged.entries[shard] = entry_of(path, context.fields());
    } else {
      shards::ShardWriter writer(path, context.fields(), std::ssize(mixed[shard]),
                                 staged_samples.bytes(mixed[shard]), context.metadata());
      staged_samples.read(mixed[shard], [&](const shards::SampleParts& parts) { writer.add(parts); });
      staged.entries[shard] = writer.commit();
    }
    context.progress().advance();
  });
  return staged;
}

}  // namespace dtrain::convert
