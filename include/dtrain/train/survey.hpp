#pragma once

#include <array>
#include <memory>
#include <string>

#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/sampling/deal.hpp"
#include "dtrain/train/config.hpp"

namespace dtrain {

/// A dataset, and what the ranks have learnt of it, each from its share of the shards.
struct Survey {
  std::unique_ptr<Dataset> data;
  DataSpec spec;
  Histogram histogram;
  /// Changes with the samples, but not when the files are moved or touched.
  std::string fingerprint;
  /// The bytes of all samples, and the most that must be unpacked to read one.
  int64_t value_bytes = 0;
  int64_t packed_bytes = 0;
};

/// Opens a dataset, and throws SharedError unless it suits the task. Collective.
Survey survey(const fs::path& path, const Config& config, const Group& group);

/// Throws SharedError that names a sample, if one is longer than batch.tokens. Collective.
void check_lengths(const Survey& train, const Config& config, const Group& group);
/// Counts each shard's samples by bucket. The deck refers to `train`. Collective.
Deck make_deck(const Survey& train, const Buckets& buckets, const TaskKind& kind, const Group& group);
/// The positions of a bucket's samples with the longest input and the longest target. Collective.
std::array<int64_t, 2> longest_samples(const Survey& train, const Buckets& buckets, int64_t bucket,
                                       const TaskKind& kind, const Group& group);

/// The spec that a new model is built to. `valid` may be null.
DataSpec spec_for_model(const Survey& train, const Survey* valid, const Config& config);
/// Throws SharedError unless a model of `model` can read the dataset, with every id in range. Collective.
void check_data_fits(const DataSpec& model, const Survey& other, const TaskKind& kind, const Group& group);

}  // namespace dtrain
