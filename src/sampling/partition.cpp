#include "dtrain/sampling/partition.hpp"

namespace dtrain::sampling {
namespace {

/// Consecutive shards whose samples are shuffled together.
struct ShuffleGroup {
  Range shards;
  Range positions;
  std::vector<int64_t> counts;
};

std::vector<ShuffleGroup> shuffle_groups(const BucketIndex& index) {
  std::vector<ShuffleGroup> groups;
  int64_t position = 0;
  for (int64_t shard = 0; shard < std::ssize(index.counts); ++shard) {
    const int64_t size = sum(index.counts[shard]) + (index.excluded.empty() ? 0 : index.excluded[shard]);
    const Range positions{.begin = position, .end = position + size};
    groups.push_back({.shards = {.begin = shard, .end = shard + 1},
                      .positions = positions,
                      .counts = index.counts[shard]});
    position = positions.end;
  }
  if (index.mixed) return groups;
  return {{.shards = {.begin = 0, .end = std::ssize(index.counts)},
           .positions = {.begin = 0, .end = position},
           .counts = index.totals()}};
}

/// A sample with its bucket beside it, since looking buckets up in shuffled order would miss the CPU cache.
struct Entry {
  int64_t position : 48;
  int64_t bucket : 16;
};

std::vector<Entry> entries_in(const ShuffleGroup& group, const BucketIndex& index) {
  std::vector<Entry> entries;
  entries.reserve(group.positions.size());
  const auto add = [&](int16_t bucket) {
    entries.push_back({.position = group.positions.begin + std::ssize(entries), .bucket = bucket});
  };
  if (group.counts[0] == group.positions.size()) {
    while (std::ssize(entries) < group.positions.size()) add(0);
    return entries;
  }
  for (int64_t shard = group.shards.begin; shard < group.shards.end; ++shard) {
    std::ranges::for_each(index.buckets_of(shard), add);
  }
  return entries;
}

/// Returns, for each bucket, the `wanted` range of the epoch's shuffled order. That order shuffles the groups
/// of shards, then the samples within each group. Groups outside `wanted` are not read.
LaneIndices slice_of_order(const BucketIndex& index, RandomKey epoch, std::span<const Range> wanted) {
  std::vector<ShuffleGroup> groups = shuffle_groups(index);
  RandomGenerator(epoch.with("shards")).shuffle(std::span(groups));
  LaneIndices slice(wanted.size());
  std::vector<int64_t> passed(wanted.size());
  for (const ShuffleGroup& group : groups) {
    bool touched = false;
    for (size_t b = 0; b < wanted.size(); ++b) {
      touched |= std::max(passed[b], wanted[b].begin) < std::min(passed[b] + group.counts[b], wanted[b].end);
    }
    if (!touched) {
      std::ranges::transform(passed, group.counts, passed.begin(), std::plus<>());
      continue;
    }
    std::vector<Entry> order = entries_in(group, index);
    RandomGenerator(epoch.with("samples").with(group.shards.begin)).shuffle(std::span(order));
    for (const Entry entry : order) {
      const auto b = static_cast<int16_t>(entry.bucket);
      if (b == BucketIndex::kExcluded) continue;
      const int64_t offset = passed[b]++;
      if (offset >= wanted[b].begin && offset < wanted[b].end) slice[b].push_back(entry.position);
    }
  }
  return slice;
}

/// A range of lanes within one partition. A partition cuts each bucket's ordered samples into one contiguous
/// run for each lane. The next partition's order is the unused samples of all lanes, concatenated.
struct LaneRange {
  const EpochPartition* partition = nullptr;
  RandomKey key;
  std::vector<int64_t> totals;
  Range lanes;

  /// Returns, for each bucket, the range of the partition's order that these lanes take.
  [[nodiscard]] std::vector<Range> ranges() const {
    std::vector<Range> all;
    all.reserve(totals.size());
    for (const int64_t total : totals) {
      all.push_back({.begin = split_range(total, lanes.begin, partition->lanes).begin,
                     .end = split_range(total, lanes.end, partition->lanes).begin});
    }
    return all;
  }

  [[nodiscard]] std::vector<LaneIndices> split(const LaneIndices& slice) const {
    const std::vector<Range> taken = ranges();
    std::vector<LaneIndices> by_lane;
    for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
      LaneIndices& indices = by_lane.emplace_back();
      for (int64_t b = 0; b < std::ssize(totals); ++b) {
        const Range run = split_range(totals[b], lane, partition->lanes);
        const auto first = slice[b].begin() + (run.begin - taken[b].begin);
        indices.emplace_back(first, first + run.size());
        RandomGenerator(key.with("lane").with(lane).with(b)).shuffle(std::span(indices.back()));
      }
    }
    return by_lane;
  }

  /// Calls `action(lane, bucket, range of that lane's indices)` for each run of unused samples that lies
  /// within the `wanted` ranges of the next partition's order.
  template <class Action>
  void for_each_unused(std::span<const Range> wanted, Action action) const {
    for (size_t b = 0; b < totals.size(); ++b) {
      int64_t offset = 0;
      for (int64_t lane = 0; lane < partition->lanes; ++lane) {
        const int64_t used = partition->cursors[lane][b];
        const int64_t size = split_range(totals[b], lane, partition->lanes).size();
        const Range part{.begin = used + std::max<int64_t>(wanted[b].begin - offset, 0),
                         .end = std::min(size, used + wanted[b].end - offset)};
        if (part.size() > 0) action(lane, b, part);
        offset += size - used;
      }
    }
  }

  [[nodiscard]] Range source_lanes(std::span<const Range> wanted) const {
    Range hull{.begin = partition->lanes, .end = 0};
    for_each_unused(wanted, [&](int64_t lane, size_t, Range) {
      hull = {.begin = std::min(hull.begin, lane), .end = std::max(hull.end, lane + 1)};
    });
    return hull.size() > 0 ? hull : Range{};
  }

  [[nodiscard]] LaneIndices unused(const std::vector<LaneIndices>& by_lane,
                                   std::span<const Range> wanted) const {
    LaneIndices slice(totals.size());
    for_each_unused(wanted, [&](int64_t lane, size_t b, Range part) {
      const auto first = by_lane[lane - lanes.begin][b].begin();
      slice[b].insert(slice[b].end(), first + part.begin, first + part.end);
    });
    return slice;
  }
};

}  // namespace

std::vector<int64_t> BucketIndex::totals() const {
  std::vector<int64_t> total(counts.at(0).size());
  for (const std::vector<int64_t>& shard : counts) {
    std::ranges::transform(total, shard, total.begin(), std::plus<>());
  }
  return total;
}

RandomKey epoch_key(int64_t seed, int64_t epoch) { return RandomKey(seed).with("epoch").with(epoch); }

std::vector<int64_t> remaining_after(std::span<const EpochPartition> closed, std::vector<int64_t> totals) {
  for (const EpochPartition& one : closed) {
    for (const std::vector<int64_t>& lane : one.cursors) {
      std::ranges::transform(totals, lane, totals.begin(), std::minus<>());
    }
  }
  return totals;
}

std::vector<LaneIndices> partition_epoch(const BucketIndex& index, int64_t epoch,
                                         std::span<const EpochPartition> partitions, Range wanted) {
  // Walk back from the last partition, to find the few lanes of each that the wanted samples come from.
  std::vector<LaneRange> chain;
  for (size_t d = partitions.size(); d-- > 0;) {
    const RandomKey key = epoch_key(partitions[d].seed, epoch);
    LaneRange link{.partition = &partitions[d],
                   .key = d == 0 ? key : key.with("again").with(static_cast<int64_t>(d)),
                   .totals = remaining_after(partitions.first(d), index.totals())};
    link.lanes = chain.empty() ? wanted : link.source_lanes(chain.back().ranges());
    chain.push_back(link);
  }
  std::ranges::reverse(chain);

  std::vector<LaneIndices> by_lane = chain[0].split(slice_of_order(index, chain[0].key, chain[0].ranges()));
  for (size_t d = 1; d < chain.size(); ++d) {
    by_lane = chain[d].split(chain[d - 1].unused(by_lane, chain[d].ranges()));
  }
  return by_lane;
}

}  // namespace dtrain::sampling
