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

/// Returns the bucket of each sample in a shard, which is opened only if the scan kept no lengths of it.
std::vector<int16_t> look_up_buckets(const DatasetInfo& train, const Plan& plan, int64_t index) {
  std::vector<int16_t> buckets(train.data->positions(index).size());
  if (buckets.empty() || (plan.buckets.size() == 1 && train.excluded == 0)) return buckets;
  if (const auto noted = train.notes.lengths.find(index); noted != train.notes.lengths.end()) {
    std::ranges::transform(noted->second, buckets.begin(), [&](int64_t n) { return bucket_of(n, plan); });
    return buckets;
  }
  const auto shard = train.data->shard(index);
  for (int64_t i = 0; i < shard->size(); ++i) buckets[i] = bucket_of(train.kind.length(*shard, i), plan);
  return buckets;
}

/// The bucket of every sample of a dataset. Each rank sets those of its share, and an all-reduce joins them.
class BucketTable {
 public:
  explicit BucketTable(int64_t samples) : words_(ceil_div(samples, kPerWord)) {}

  void set(Range positions, std::span<const int16_t> buckets) {
    std::ranges::copy(std::as_bytes(buckets),
                      std::as_writable_bytes(std::span(words_)).begin() + (positions.begin * kEntryBytes));
  }

  /// Only one rank sets any bit of a word, so the sum carries nothing. Collective.
  void join(const mpi::Group& group) { group.all_reduce_sum(words_); }

  [[nodiscard]] std::vector<int16_t> get(Range positions) const {
    std::vector<int16_t> buckets(positions.size());
    std::copy_n(std::as_bytes(std::span(words_)).begin() + (positions.begin * kEntryBytes),
                positions.size() * kEntryBytes, std::as_writable_bytes(std::span(buckets)).begin());
    return buckets;
  }

 private:
  static constexpr int64_t kEntryBytes = sizeof(int16_t);
  static constexpr int64_t kPerWord = sizeof(int64_t) / sizeof(int16_t);

  std::vector<int64_t> words_;
};

}  // namespace

std::optional<Warning> filter_by_length(DatasetInfo& train, const tasks::ConfiguredTask& task,
                                        const sampling::BatchConfig& batch,
                                        const sampling::BucketConfig& bucket, const mpi::Group& group) {
  const TaskKind& kind = train.kind;
  const sampling::LengthHistogram all = train.histogram;
  group.run_on_all([&] {
    for (DatasetPart& part : train.parts) {
      const int64_t shortest = part.histogram.begin()->first;
      const int64_t longest = part.histogram.rbegin()->first;
      std::erase_if(part.histogram, [&](const auto& entry) { return !bucket.includes_length(entry.first); });
      if (!part.histogram.empty()) continue;
      throw InputError(
          "bucket.min_length and bucket.max_length leave no sample of {}, whose lengths run from {} to {}. "
          "Widen them.",
          part.path.string(), kind.length_text(shortest), kind.length_text(longest));
    }
  });
  train.histogram = train.weighted_histogram({});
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

void LongTargets::add(const std::shared_ptr<const shards::Shard>& shard, const TaskKind& kind,
                      const sampling::BucketConfig& bucket) {
  if (kind.target_fits == nullptr) return;
  speed_ = kind.fastest_speed;
  for (int64_t i = 0; i < shard->size(); ++i) {
    if (!bucket.includes_length(kind.length(*shard, i))) continue;
    const int64_t frames = loader::length_at_speed(*shard, kInput, i, kind.fastest_speed);
    if (!kind.target_fits({.shard = shard, .index = i}, frames) && count_++ == 0) first_ = shard->place(i);
  }
}

std::optional<Warning> LongTargets::warning(const mpi::Group& group) const {
  const std::optional<int> first_rank = group.first_rank_where(count_ > 0);
  if (!first_rank) return std::nullopt;
  int64_t count = count_;
  group.all_reduce_sum(std::span(&count, 1));
  return Warning{.kind = "target_too_long",
                 .message = fmt::format(
                     "in {}, the target has more tokens than the model has frames for{}, so nothing is "
                     "learnt there. The "
                     "first is {}. Check the transcripts, or shard with larger tokens (--tokens bpe).",
                     pluralize(count, "sample"),
                     group.broadcast(speed_ == 1 ? "" : fmt::format(" at speed {}", speed_), *first_rank),
                     group.broadcast(first_, *first_rank)),
                 .details = {{"count", count}}};
}

sampling::BucketIndex make_bucket_index(const DatasetInfo& train, const Plan& plan, const mpi::Group& group) {
  const Dataset& data = *train.data;
  const sampling::Buckets& buckets = plan.buckets;
  sampling::BucketIndex bucket_index{.datasets = c10::fmap(train.parts, [](const DatasetPart& part) {
                                       return sampling::WeightedDataset{.first_shard = part.shards.begin,
                                                                        .mixed = part.mixed,
                                                                        .weight = part.weight};
                                     })};
  const bool has_table = train.shares_buckets() && (buckets.size() > 1 || train.excluded > 0);
  std::shared_ptr<BucketTable> table;
  group.run_on_all([&] { table = has_table ? std::make_shared<BucketTable>(data.size()) : nullptr; });
  std::vector<int64_t> counts(data.shards() * buckets.size());
  for_each_local_index(data, group, [&](int64_t index) {
    const std::vector<int16_t> of_samples = look_up_buckets(train, plan, index);
    if (table) table->set(data.positions(index), of_samples);
    for (const int16_t bucket : of_samples) {
      if (bucket != sampling::BucketIndex::kExcluded) ++counts[(index * buckets.size()) + bucket];
    }
  });
  group.all_reduce_sum(counts);
  if (table) table->join(group);
  bucket_index.buckets_of = [&train, &plan, table](int64_t index) {
    return table ? table->get(train.data->positions(index)) : look_up_buckets(train, plan, index);
  };
  for (int64_t index = 0; index < data.shards(); ++index) {
    const auto row = std::span(counts).subspan(index * buckets.size(), buckets.size());
    bucket_index.counts.emplace_back(row.begin(), row.end());
    bucket_index.excluded.push_back(data.positions(index).size() - sum(row));
  }
  return bucket_index;
}

std::vector<int64_t> largest_batch_sizes(const DatasetInfo& train, const Plan& plan) {
  std::vector<int64_t> sizes = plan.buckets.count_samples(train.histogram);
  for (int64_t b = 0; b < plan.buckets.size(); ++b) {
    sizes[b] = std::min(plan.buckets.capacity(b), ceil_div(sizes[b], plan.lanes));
  }
  return sizes;
}

std::optional<images::Size> largest_frame(const Task& task, const DatasetInfo& train, const Plan& plan,
                                          int64_t bucket) {
  // Under a fractional weight, a bucket may get a sample of an earlier one.
  const bool takes_earlier = std::ranges::any_of(
      train.parts, [](const DatasetPart& part) { return part.uses() % part.included() != 0; });
  std::vector<int64_t> lengths;
  for (const auto& [length, samples] : train.histogram) {
    const int64_t own = plan.buckets.bucket_of(length);
    if (own == bucket || (takes_earlier && own < bucket)) lengths.push_back(length);
  }
  return task.largest_frame(lengths);
}

std::vector<int64_t> filled_with(std::span<const int64_t> longest, int64_t samples) {
  std::vector<int64_t> positions(samples, longest[0]);
  std::copy_n(longest.begin(), std::min(longest.size(), positions.size()), positions.begin());
  return positions;
}

std::vector<int64_t> longest_samples(const DatasetInfo& train, const Plan& plan, int64_t bucket,
                                     const mpi::Group& group) {
  const TaskKind& kind = train.kind;
  const size_t fields = train.spec.fields.size();
  std::vector<int64_t> positions(fields);
  if (!kind.has_lengths() && !kind.has_annotations()) return positions;
  std::vector<int64_t> lengths(fields, -1);
  for (const auto& [length, by_field] : train.notes.longest) {
    if (bucket_of(length, plan) != bucket) continue;
    for (size_t field = 0; field < fields; ++field) {
      const ScanNotes::Longest& longest = by_field.at(field);
      if (std::pair(longest.length, -longest.position) <= std::pair(lengths[field], -positions[field])) {
        continue;
      }
      lengths[field] = longest.length;
      positions[field] = longest.position;
    }
  }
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
