#include "run/data/fingerprint.hpp"

#include "dtrain/core/checksum.hpp"
#include "run/data/blocks.hpp"

namespace dtrain::run {
namespace {

constexpr std::string_view kContentsPrefix = ", contents ";
constexpr int64_t kMaxHashedBytes = 256 << 20;

/// Hashes the parts of each field's `blocks` that lie in a shard, which is opened only if some do.
uint32_t contents_digest(const Dataset& data, int64_t index, std::span<const std::vector<Range>> blocks,
                         mpi::RankStatus& status) {
  const Range positions = data.positions(index);
  uint32_t digest = 0;
  for (size_t field = 0; field < blocks.size(); ++field) {
    for (const Range block : blocks[field]) {
      const Range own{.begin = std::max(block.begin, positions.begin) - positions.begin,
                      .end = std::min(block.end, positions.end) - positions.begin};
      if (own.size() <= 0) continue;
      digest = checksum(data.shard(index)->read_range(field, own).bytes, digest);
      status.report_progress();
    }
  }
  return digest;
}

}  // namespace

uint32_t digest_of(const shards::Shard& shard) {
  constexpr int64_t kProbes = 8;
  uint32_t digest = 0;
  for (size_t field = 0; field < shard.field_count(); ++field) {
    digest = checksum(std::as_bytes(shard.checksums(field)), digest);
    if (!shard.checksums(field).empty()) continue;
    for (int64_t i = 0; shard.layout(field).ragged && i < shard.size(); ++i) {
      const int64_t length = shard.length(field, i);
      digest = checksum(std::as_bytes(std::span(&length, 1)), digest);
    }
    for (int64_t probe = 0; probe <= kProbes; ++probe) {
      const int64_t sample = (shard.size() - 1) * probe / kProbes;
      digest = checksum(shard.read_range(field, {.begin = sample, .end = sample + 1}).bytes, digest);
    }
  }
  return digest;
}

std::string fingerprint_of(const DatasetInfo& info, std::span<const int64_t> digests,
                           const mpi::Group& group) {
  const Dataset& data = *info.data;
  // blocks[part][field] has the positions to hash. Shards from dtrain-shard need none.
  std::vector<std::vector<std::vector<Range>>> blocks;
  for (const DatasetPart& part : info.parts) {
    std::vector<std::vector<Range>>& own = blocks.emplace_back();
    if (part.has_manifest) continue;
    for (const int64_t bytes : part.field_bytes) {
      own.push_back(blocks_to_read(part.positions.size(), bytes, kMaxHashedBytes));
      for (Range& block : own.back()) block = block.moved_by(part.positions.begin);
    }
  }
  std::vector<int64_t> of_contents(data.shards());
  for_each_local_index(data, group, [&](int64_t index) {
    of_contents[index] = contents_digest(data, index, blocks[info.part_of(index)], group.rank_status());
  });
  group.all_reduce_sum(of_contents);

  RandomKey digest(data.listing().mixed() ? 1 : 0);
  RandomKey contents;
  for (int64_t i = 0; i < data.shards(); ++i) {
    digest = digest.with(data.positions(i).size()).with(digests[i]);
    contents = contents.with(of_contents[i]);
  }
  std::string size = pluralize(data.size(), "sample") + " in " + pluralize(data.shards(), "shard");
  if (info.parts.size() > 1) {
    size += " of " + pluralize(std::ssize(info.parts), "dataset");
    for (const DatasetPart& part : info.parts) digest = digest.with(part.shards.end).with(part.mixed ? 1 : 0);
  }
  const bool has_contents = !std::ranges::all_of(info.parts, &DatasetPart::has_manifest);
  return fmt::format("{}, digest {:016x}{}", size, digest.bits(),
                     has_contents ? fmt::format("{}{:016x}", kContentsPrefix, contents.bits()) : "");
}

bool is_same_data(const std::string& saved, const std::string& now) {
  return saved == now || saved == now.substr(0, now.rfind(kContentsPrefix));
}

}  // namespace dtrain::run
