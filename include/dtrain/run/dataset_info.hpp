#pragma once

#include <functional>
#include <memory>
#include <string>

#include "dtrain/mpi/group.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain {

/// A dataset, and what the ranks have learnt of it, each from its share of the shards.
struct Survey {
  fs::path path;
  std::unique_ptr<Dataset> data;
  DataSpec spec;
  /// The task that the dataset was opened for, which says how long a sample is.
  TaskKind kind;
  /// Whether the samples differ in length or in shape, and so are sorted into buckets.
  bool is_bucketed = false;
  /// Of a training set, without the samples that are excluded for their length.
  Histogram histogram;
  int64_t excluded = 0;
  /// Changes with the samples, but not when the files are moved or touched.
  std::string fingerprint;
  /// The bytes of all samples, and the most that must be unpacked to read one.
  int64_t value_bytes = 0;
  int64_t packed_bytes = 0;
};

/// Opens a dataset, and throws SharedError unless it suits the task. Collective.
Survey survey(const fs::path& path, const ConfiguredTask& task, const Group& group);

/// Calls `action` with each shard in this rank's share that has samples, and its index. Collective.
void for_my_shards(const Dataset& data, const Group& group,
                   const std::function<void(const std::shared_ptr<const Shard>&, int64_t)>& action);

/// Throws InputError if it has none.
void check_has_samples(const fs::path& dataset, int64_t samples);
/// Throws InputError unless the model has so many fields.
void check_field_count(const DataSpec& model, size_t given);
/// Throws SharedError unless a model of `model` can read the dataset, with every id in range. Collective.
void check_data_fits(const DataSpec& model, const Survey& other, const Group& group);

}  // namespace dtrain
