#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"

/// These functions filter and bucket training samples by length. Collective: all ranks must call them.
namespace dtrain::run {

/// Removes from the histogram the lengths that bucket.min_length and bucket.max_length exclude, and warns of
/// them. Throws SharedError if no sample is left, or if a sample is longer than a whole batch.
std::optional<Warning> filter_by_length(DatasetInfo& train, const tasks::ConfiguredTask& task,
                                        const sampling::BatchConfig& batch,
                                        const sampling::BucketConfig& bucket, const mpi::Group& group);

/// Counts the samples whose targets are too long for their inputs, as CTC cannot align those.
class LongTargets {
 public:
  /// Adds a shard of this rank's share, less the samples that `bucket` excludes. It is not collective.
  void add(const std::shared_ptr<const shards::Shard>& shard, const TaskKind& kind,
           const sampling::BucketConfig& bucket);
  [[nodiscard]] std::optional<Warning> warning(const mpi::Group& group) const;

 private:
  int64_t count_ = 0;
  std::string first_;
  double speed_ = 1;
};

/// Counts each shard's samples by bucket. If `train.shares_buckets()`, the result never opens a shard.
/// `train` and `plan` must outlive the result.
sampling::BucketIndex make_bucket_index(const DatasetInfo& train, const Plan& plan, const mpi::Group& group);

/// The most samples that a lane's batch can have, in each bucket.
std::vector<int64_t> largest_batch_sizes(const DatasetInfo& train, const Plan& plan);
/// The largest image that a batch of `bucket` is padded to, if the task's batches vary in that.
std::optional<images::Size> largest_frame(const Task& task, const DatasetInfo& train, const Plan& plan,
                                          int64_t bucket);
/// Returns the positions for a batch of `samples` samples, among which are those that `longest_samples` gave.
std::vector<int64_t> filled_with(std::span<const int64_t> longest, int64_t samples);

/// Returns, for each field, the dataset position of the sample in `bucket` in which that field is longest.
std::vector<int64_t> longest_samples(const DatasetInfo& train, const Plan& plan, int64_t bucket,
                                     const mpi::Group& group);

/// Sorts dataset positions by their bucket, and leaves out the samples that are excluded.
std::map<int64_t, std::vector<int64_t>> samples_by_bucket(const DatasetInfo& train, const Plan& plan,
                                                          Range positions);

}  // namespace dtrain::run
