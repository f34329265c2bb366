#pragma once

#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::run {

/// An open dataset, and what the ranks found when each scanned its share of the shards.
struct DatasetInfo {
  fs::path path;
  std::unique_ptr<Dataset> data;
  DataSpec spec;
  /// The task that the dataset was opened for, which says how long a sample is.
  TaskKind kind;
  /// Whether the samples differ in length or in shape, and so are sorted into buckets.
  bool is_bucketed = false;
  /// The number of samples of each length. A training set leaves out the samples that bucket.min_length and
  /// bucket.max_length exclude, and counts those in `excluded`.
  sampling::LengthHistogram histogram;
  int64_t excluded = 0;
  /// Identifies the data. It changes with the samples, but not when the files are moved or touched.
  std::string fingerprint;
  /// Each field's bytes in all samples, and the most bytes that must be decompressed to read one sample.
  std::vector<int64_t> field_bytes;
  int64_t compressed_chunk_bytes = 0;
};

/// Opens and scans a dataset, which must suit the task. Collective: all ranks must call it.
DatasetInfo scan_dataset(const fs::path& path, const tasks::ConfiguredTask& task, const mpi::Group& group);

using ShardVisitor = std::function<void(const std::shared_ptr<const shards::Shard>&, int64_t)>;
/// Calls `action` with each non-empty shard in this rank's share, and that shard's index. Collective.
void for_each_local_shard(const Dataset& data, const mpi::Group& group, const ShardVisitor& action);

void check_has_samples(const fs::path& dataset, int64_t samples);
/// Throws InputError unless the model was trained on `given` fields.
void check_field_count(const DataSpec& model, size_t given);
/// Throws SharedError unless a model built to the spec `model` can read the dataset, with every class and
/// token id in range. Collective.
void check_data_fits(const DataSpec& model, const DatasetInfo& other, const mpi::Group& group);

/// How many samples' values of a field a scan reads at a time, so that it needs little memory.
int64_t samples_at_once(const shards::Shard& shard, size_t field);

}  // namespace dtrain::run
