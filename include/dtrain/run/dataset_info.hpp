#pragma once

#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::run {

/// What a rank notes while it scans its share of the shards, so that later steps need not open them again.
struct ScanNotes {
  struct Longest {
    int64_t length = -1;
    int64_t position = 0;
  };

  /// The first shard of each way in which the share stores its fields.
  std::vector<int64_t> distinct_shards;
  /// longest[n][field] is the first sample, of those of length n, in which that field is longest.
  std::map<int64_t, std::vector<Longest>> longest;
  /// The lengths of each shard's samples, if they differ and `DatasetInfo::shares_buckets`.
  std::map<int64_t, std::vector<int32_t>> lengths;
  /// How often each label occurs in each part, if the target has labels and no part names its classes.
  std::map<size_t, std::vector<int64_t>> label_counts;
};

/// One of the datasets that data.train lists. Any other dataset is its own single part.
struct DatasetPart {
  fs::path path;
  /// The part's shards and samples, among those of the whole.
  Range shards;
  Range positions;
  bool has_manifest = false;
  bool mixed = false;
  /// What the part itself stores about each field.
  std::vector<shards::FieldMetadata> legends;
  /// Each field's bytes in all samples, and the most bytes that must be decompressed to read one sample.
  std::vector<int64_t> field_bytes;
  int64_t compressed_chunk_bytes = 0;
  /// The number of samples of each length, less those that are excluded from training.
  sampling::LengthHistogram histogram;
  double weight = 1;

  /// The number of samples in `histogram`, and how many uses of them an epoch has.
  [[nodiscard]] int64_t included() const;
  [[nodiscard]] int64_t uses() const;
};

/// An open dataset, and what the ranks found when each scanned its share of the shards.
struct DatasetInfo {
  fs::path path;
  std::unique_ptr<Dataset> data;
  std::vector<DatasetPart> parts;
  DataSpec spec;
  /// The task that the dataset was opened for, which says how long a sample is.
  TaskKind kind;
  /// Whether the samples differ in length or in shape, and so are sorted into buckets.
  bool is_bucketed = false;
  /// The number of samples of each length. A training set leaves out the samples that bucket.min_length and
  /// bucket.max_length exclude, and counts those in `excluded`. It counts the others by their weights.
  sampling::LengthHistogram histogram;
  int64_t excluded = 0;
  /// Identifies the data. It changes with the samples, but not when the files are moved or touched.
  std::string fingerprint;
  ScanNotes notes;

  /// The index in `parts` of the one that has this shard.
  [[nodiscard]] size_t part_of(int64_t shard) const;
  /// What `histogram` would be under these weights of the parts. A part that has none counts once.
  [[nodiscard]] sampling::LengthHistogram weighted_histogram(std::span<const double> weights) const;

  /// Whether every rank is told the bucket of every sample. A huge dataset's would take too much memory, so
  /// if its shards are mixed, a rank looks them up in the few shards that its lanes read.
  [[nodiscard]] bool shares_buckets() const { return !data->listing().mixed() || data->size() <= (1 << 24); }
};

using ShardVisitor = std::function<void(const std::shared_ptr<const shards::Shard>&, int64_t)>;

/// Opens and scans a dataset, which must suit the task. `also` is called with each shard that this rank
/// scans. Collective: all ranks must call it.
DatasetInfo scan_dataset(const fs::path& path, const tasks::ConfiguredTask& task, const mpi::Group& group,
                         const ShardVisitor& also = nullptr);
/// Does the same for several datasets, which become the parts of one. They must be stored alike.
DatasetInfo scan_datasets(const std::vector<fs::path>& paths, const tasks::ConfiguredTask& task,
                          const mpi::Group& group, const ShardVisitor& also = nullptr);

/// Calls `action` with the index of each non-empty shard in this rank's share. Collective.
void for_each_local_index(const Dataset& data, const mpi::Group& group,
                          const std::function<void(int64_t)>& action);
/// Does the same, but also opens each shard for `action`.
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
