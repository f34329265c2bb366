#pragma once

#include <optional>
#include <vector>

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/warning.hpp"
#include "dtrain/sampling/deal.hpp"

/// What follows from the lengths of the training samples. All of these are collective.
namespace dtrain {

/// Takes out of the histogram what bucket.min_length and bucket.max_length exclude, and says what that was.
/// Throws SharedError if nothing is left, or if a sample is longer than a whole batch.
std::optional<Warning> admit_lengths(Survey& train, const ConfiguredTask& task, const BatchConfig& batch,
                                     const BucketConfig& bucket, const Group& group);

/// Counts the samples whose targets are too long for their inputs, and names the first.
std::optional<Warning> find_unlearnable(const Survey& train, const BucketConfig& bucket, const Group& group);

/// Counts each shard's samples by bucket. The deck refers to `train` and `plan`.
Deck make_deck(const Survey& train, const Plan& plan, const Group& group);

/// The positions of a bucket's samples with the longest of each field.
std::vector<int64_t> longest_samples(const Survey& train, const Plan& plan, int64_t bucket,
                                     const Group& group);

}  // namespace dtrain
