#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"

/// These functions filter and bucket training samples by length. Collective: all ranks must call them.
namespace dtrain {

/// Removes from the histogram the lengths that bucket.min_length and bucket.max_length exclude, and warns of
/// them. Throws SharedError if no sample is left, or if a sample is longer than a whole batch.
std::optional<Warning> admit_lengths(Survey& train, const ConfiguredTask& task, const BatchConfig& batch,
                                     const BucketConfig& bucket, const Group& group);

/// Warns of samples whose targets are too long for their inputs, as CTC cannot align those.
std::optional<Warning> find_unlearnable(const Survey& train, const BucketConfig& bucket, const Group& group);

/// Counts each shard's samples by bucket. `train` and `plan` must outlive the result.
Deck make_deck(const Survey& train, const Plan& plan, const Group& group);

/// Returns, for each field, the dataset position of the sample in `bucket` in which that field is longest.
std::vector<int64_t> longest_samples(const Survey& train, const Plan& plan, int64_t bucket,
                                     const Group& group);

}  // namespace dtrain
