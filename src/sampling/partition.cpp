#include "dtrain/sampling/partition.hpp"

#include "dtrain/sampling/weights.hpp"
#include "sampling/epoch_uses.hpp"

namespace dtrain::sampling {
namespace {

/// Returns the runs of consecutive shards whose samples are shuffled together.
std::vector<Range> shuffle_groups(const BucketIndex& index, size_t dataset) {
  const Range shards = index.shards_of(dataset);
  if (!index.datasets[dataset].mixed) return {shards};
  std::vector<Range> groups;
  for (int64_t shard = shards.begin; shard < shards.end; ++shard) {
    groups.push_back({.begin = shard, .end = shard + 1});
  }
  return groups;
}

/// Returns, for each bucket, the `wanted` range of a dataset's shuffled order in an epoch. That order
/// shuffles the groups of shards, then the samples within each group. Groups outside `wanted` are not read.
LaneIndices slice_of_dataset(const BucketIndex& index, size_t dataset, int64_t seed, int64_t epoch,
                             std::span<const Range> wanted) {
  const RandomKey key = epoch_key(seed, epoch);
  const EpochUses uses(index, dataset, seed, epoch);
  std::vector<Range> groups = shuffle_groups(index, dataset);
  RandomGenerator(key.with("shards")).shuffle(std::span(groups));
  LaneIndices slice(wanted.size());
  std::vector<int64_t> passed(wanted.size());
  for (const Range group : groups) {
    const std::vector<int64_t> counts = uses.counts(group);
    bool touched = false;
    for (size_t b = 0; b < wanted.size(); ++b) {
      touched |= std::max(passed[b], wanted[b].begin) < std::min(passed[b] + counts[b], wanted[b].end);
    }
    if (!touched) {
      std::ranges::transform(passed, counts, passed.begin(), std::plus<>());
      continue;
    }
    std::vector<EpochUses::Entry> order = uses.list(group);
    RandomGenerator(key.with("samples").with(group.begin)).shuffle(std::span(order));
    for (const EpochUses::Entry entry : order) {
      const auto b = static_cast<int16_t>(entry.bucket);
      if (b == BucketIndex::kExcluded) continue;
      const int64_t offset = passed[b]++;
      if (offset >= wanted[b].begin && offset < wanted[b].end) slice[b].push_back(entry.number);
    }
  }
  return slice;
}

/// Takes a range of an order of `total` uses, through which one dataset's `own` are spread evenly. Returns
/// the part of that dataset's order that lies in the range, and leaves in `range` the part of the other uses.
Range take_share(Range& range, int64_t own, int64_t total) {
  const Range share{.begin = scale_by_ratio(range.begin, own, total),
                    .end = scale_by_ratio(range.end, own, total)};
  range = {.begin = range.begin - share.begin, .end = range.end - share.end};
  return share;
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

  /// Returns these lanes' part of the order of an epoch's first partition. In that order, each lane's run has
  /// a run of every dataset's own order.
  [[nodiscard]] LaneIndices first_slice(const BucketIndex& index, int64_t epoch) const {
    if (index.datasets.size() == 1) return slice_of_dataset(index, 0, partition->seed, epoch, ranges());
    std::vector<std::vector<int64_t>> uses;
    std::vector<LaneIndices> slices;
    std::vector<Range> rest = ranges();
    std::vector<int64_t> left = totals;
    for (size_t d = 0; d < index.datasets.size(); ++d) {
      uses.push_back(index.uses_of(d));
      std::vector<Range> wanted;
      for (size_t b = 0; b < totals.size(); ++b) {
        wanted.push_back(take_share(rest[b], uses[d][b], left[b]));
        left[b] -= uses[d][b];
      }
      slices.push_back(slice_of_dataset(index, d, partition->seed, epoch, wanted));
    }
    LaneIndices joined(totals.size());
    for (size_t b = 0; b < totals.size(); ++b) {
      std::vector<int64_t> taken(slices.size());
      for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
        Range run = split_range(totals[b], lane, partition->lanes);
        int64_t total = totals[b];
        for (size_t d = 0; d < slices.size(); ++d) {
          const int64_t count = take_share(run, uses[d][b], total).size();
          std::copy_n(slices[d][b].begin() + taken[d], count, std::back_inserter(joined[b]));
          taken[d] += count;
          total -= uses[d][b];
        }
      }
    }
    return joined;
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

Range BucketIndex::shards_of(size_t dataset) const {
  return {.begin = datasets.at(dataset).first_shard,
          .end = dataset + 1 < datasets.size() ? datasets[dataset + 1].first_shard : std::ssize(counts)};
}

int64_t BucketIndex::size_of(int64_t shard) const {
  return sum(counts[shard]) + (excluded.empty() ? 0 : excluded[shard]);
}

int64_t BucketIndex::size() const {
  int64_t samples = 0;
  for (int64_t shard = 0; shard < std::ssize(counts); ++shard) samples += size_of(shard);
  return samples;
}

std::vector<int64_t> BucketIndex::uses_of(size_t dataset) const {
  std::vector<int64_t> samples(counts.at(0).size());
  const Range shards = shards_of(dataset);
  for (int64_t shard = shards.begin; shard < shards.end; ++shard) {
    std::ranges::transform(samples, counts[shard], samples.begin(), std::plus<>());
  }
  return uses_by_length(samples, datasets[dataset].weight);
}

std::vector<int64_t> BucketIndex::totals() const {
  std::vector<int64_t> total(counts.at(0).size());
  for (size_t dataset = 0; dataset < datasets.size(); ++dataset) {
    std::ranges::transform(total, uses_of(dataset), total.begin(), std::plus<>());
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

  std::vector<LaneIndices> by_lane = chain[0].split(chain[0].first_slice(index, epoch));
  for (size_t d = 1; d < chain.size(); ++d) {
    by_lane = chain[d].split(chain[d - 1].unused(by_lane, chain[d].ranges()));
  }
  return by_lane;
}

}  // namespace dtrain::sampling
