#include "dtrain/run/lengths.hpp"

namespace dtrain::run {
namespace {

int16_t bucket_of(int64_t length, const Plan& plan) {
  return plan.options.bucket.includes_length(length) ? static_cast<int16_t>(plan.buckets.bucket_of(length))
                                                     : sampling::BucketIndex::kExcluded;
}

void check_fits_a_batch(const DatasetInfo& train, const tasks::ConfiguredTask& task,
                        const sampling::BatchConfig& batch, const mpi::Group& group) {
  const int64_t longest = train.histogram.rbegin()->first;
  const int64_t budget = batch.token_budget().value_or(longest);
  if (longest <= budget) return;
  int64_t too_long = 0;
  for (const auto& [length, samples] : train.histogram) too_long += length > budget ? samples : 0;
  for_each_local_shard(*train.data, group, [&](const auto& shard, int64_t) {
    for (int64_t i = 0; i < shard->size(); ++i) {
      if (train.kind.length(*shard, i) != longest) continue;
      throw InputError(
          "{0} takes {1}, but {2} is {3} (too long in all: {4}). Raise {2} to {5} or more, or leave such "
          "samples out with --bucket.max_length {6}.",
          shard->place(i), task.padded_length_text(longest), batch.key(), batch.budget(),
          pluralize(too_long, "sample"), batch.seconds ? ceil_div(longest, kFramesPerSecond) : longest,
          budget);
    }
  });
}

}  // namespace

std::optional<Warning> filter_by_length(DatasetInfo& train, const tasks::ConfiguredTask& task,
                                        const sampling::BatchConfig& batch,
                                        const sampling::BucketConfig& bucket, const mpi::Group& group) {
  const TaskKind& kind = train.kind;
  const sampling::LengthHistogram all = train.histogram;
  std::erase_if(train.histogram, [&](const auto& entry) { return !bucket.includes_length(entry.first); });
  group.run_on_all([&] {
    if (!train.histogram.empty()) return;
    throw InputError(
        "bucket.min_length and bucket.max_length leave no sample of {}, whose lengths run from {} to {}. "
        "Widen them.",
        train.path.string(), kind.length_text(all.begin()->first), kind.length_text(all.rbegin()->first));
  });
  check_fits_a_batch(train, task, batch, group);

  int64_t too_short = 0;
  int64_t too_long = 0;
  for (const auto& [length, samples] : all) {
    if (bucket.includes_length(length)) continue;
    (length < train.histogram.begin()->first ? too_short : too_long) += samples;
  }
  train.excluded = too_short + too_long;
  if (train.excluded == 0) return std::nullopt;
  return Warning{
      .kind = "excluded_samples",
      .message = fmt::format(
          "training leaves out {} of {}: {} under bucket.min_length, and {} over bucket.max_length.",
          with_commas(train.excluded), pluralize(train.data->size(), "sample"), with_commas(too_short),
          with_commas(too_long)),
      .details = {{"too_short", too_short}, {"too_long", too_long}}};
}

std::optional<Warning> warn_of_long_targets(const DatasetInfo& train, const sampling::BucketConfig& bucket,
                                            const mpi::Group& group) {
  const TaskKind& kind = train.kind;
  if (kind.target_fits == nullptr) return std::nullopt;
  int64_t count = 0;
  std::string first;
  for_each_local_shard(*train.data, group, [&](const auto& shard, int64_t) {
    for (int64_t i = 0; i < shard->size(); ++i) {
      if (!bucket.includes_length(kind.length(*shard, i))) continue;
      if (!kind.target_fits({.shard = shard, .index = i}) && count++ == 0) first = shard->place(i);
    }
  });
  const std::optional<int> first_rank = group.first_rank_where(count > 0);
  if (!first_rank) return std::nullopt;
  group.all_reduce_sum(std::span(&count, 1));
  return Warning{
      .kind = "target_too_long",
      .message = fmt::format(
          "in {}, the target has more tokens than the model has frames for, so nothing is learnt there. The "
          "first is {}. Check the transcripts, or shard with larger tokens (--tokens bpe).",
          pluralize(count, "sample"), group.broadcast(first, *first_rank)),
      .details = {{"count", count}}};
}

sampling::BucketIndex make_bucket_index(const DatasetInfo& train, const Plan& plan, const mpi::Group& group) {
  const Dataset& data = *train.data;
  const sampling::Buckets& buckets = plan.buckets;
  sampling::BucketIndex bucket_index{.mixed = data.listing().mixed()};
  const bool all_in_one = buckets.size() == 1 && train.excluded == 0;
  bucket_index.buckets_of = [&data, &train, &plan, all_in_one](int64_t index) {
    std::vector<int16_t> of_samples(data.positions(index).size());
    if (of_samples.empty() || all_in_one) return of_samples;
    const auto shard = data.shard(index);
    for (int64_t i = 0; i < shard->size(); ++i) of_samples[i] = bucket_of(train.kind.length(*shard, i), plan);
    return of_samples;
  };
  std::vector<int64_t> counts(data.shards() * buckets.size());
  for_each_local_shard(data, group, [&](const auto&, int64_t index) {
    for (const int16_t bucket : bucket_index.buckets_of(index)) {
      if (bucket != sampling::BucketIndex::kExcluded) ++counts[(index * buckets.size()) + bucket];
    }
  });
  group.all_reduce_sum(counts);
  for (int64_t index = 0; index < data.shards(); ++index) {
    const auto row = std::span(counts).subspan(index * buckets.size(), buckets.size());
    bucket_index.counts.emplace_back(row.begin(), row.end());
    bucket_index.excluded.push_back(data.positions(index).size() - sum(row));
  }
  return bucket_index;
}

std::vector<int64_t> longest_samples(const DatasetInfo& train, const Plan& plan, int64_t bucket,
                                     const mpi::Group& group) {
  const TaskKind& kind = train.kind;
  const size_t fields = train.spec.fields.size();
  std::vector<int64_t> positions(fields);
  if (!kind.has_lengths() && !kind.has_annotations()) return positions;
  std::vector<int64_t> lengths(fields, -1);
  for_each_local_shard(*train.data, group, [&](const auto& shard, int64_t index) {
    for (int64_t i = 0; i < shard->size(); ++i) {
      if (bucket_of(kind.length(*shard, i), plan) != bucket) continue;
      for (size_t field = 0; field < fields; ++field) {
        if (shard->length(field, i) <= lengths.at(field)) continue;
        lengths.at(field) = shard->length(field, i);
        positions.at(field) = train.data->positions(index).begin + i;
      }
    }
  });
  for (size_t field = 0; field < fields; ++field) {
    if (group.all_reduce_max(lengths.at(field)) != lengths.at(field)) positions.at(field) = 0;
  }
  group.all_reduce_max(positions);
  return positions;
}

std::map<int64_t, std::vector<int64_t>> samples_by_bucket(const DatasetInfo& train, const Plan& plan,
                                                          Range positions) {
  std::map<int64_t, std::vector<int64_t>> sorted;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const Sample sample = train.data->at(position);
    sorted[bucket_of(train.kind.length(*sample.shard, sample.index), plan)].push_back(position);
  }
  sorted.erase(sampling::BucketIndex::kExcluded);
  return sorted;
}

}  // namespace dtrain::run
