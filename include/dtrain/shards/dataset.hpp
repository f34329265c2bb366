#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "dtrain/shards/dataset_files.hpp"
#include "dtrain/shards/shard.hpp"

namespace dtrain {

/// A reference to one sample. It keeps the sample's shard open.
struct Sample {
  std::shared_ptr<const shards::Shard> shard;
  int64_t index = 0;
  /// The sample's index in the whole dataset, whereas `index` counts within its shard. If an epoch uses a
  /// sample several times, each further use adds the dataset's size, so that it gets its own augmentation.
  int64_t position = 0;

  [[nodiscard]] Value read(size_t field) const { return shard->read(field, index); }
  [[nodiscard]] std::string place() const { return shard->place(index); }
};

/// Opens file number `index` of a dataset. Throws InputError if it does not agree with the manifest.
std::shared_ptr<const shards::Shard> open_shard(const shards::DatasetFiles& listing, size_t index,
                                                const std::vector<std::string>& fields);

/// Thread-safe access to the samples of many shards by their overall index. Shards are opened on first use,
/// and the least recently used are closed, so memory does not grow with the dataset.
class Dataset {
 public:
  /// `sizes` holds the number of samples in each file.
  Dataset(shards::DatasetFiles listing, std::vector<std::string> fields, std::span<const int64_t> sizes);
  /// Opens a dataset without help from other ranks: this process opens every file to count its samples.
  static std::unique_ptr<Dataset> open(const fs::path& path, const std::vector<std::string>& fields);
  /// Returns a dataset that reads the copies of these files in `folder`, at `DatasetFiles::paths_of_copies`.
  [[nodiscard]] std::unique_ptr<Dataset> copied_to(const fs::path& folder) const;

  [[nodiscard]] const shards::DatasetFiles& listing() const { return listing_; }
  [[nodiscard]] int64_t size() const { return starts_.back(); }
  [[nodiscard]] int64_t shards() const { return std::ssize(listing_.files); }
  [[nodiscard]] Range positions(int64_t shard) const {
    return {.begin = starts_[shard], .end = starts_[shard + 1]};
  }

  [[nodiscard]] std::shared_ptr<const shards::Shard> shard(int64_t index) const;
  [[nodiscard]] Sample at(int64_t position) const;

 private:
  struct Slot {
    std::shared_ptr<const shards::Shard> shard;
    int64_t last_use = 0;
  };

  void close_unused() const;

  shards::DatasetFiles listing_;
  std::vector<std::string> fields_;
  std::vector<int64_t> starts_;
  int64_t max_open_;
  mutable std::mutex mutex_;
  mutable std::vector<Slot> slots_;
  mutable std::vector<int64_t> open_;
  mutable int64_t open_bytes_ = 0;
  mutable int64_t uses_ = 0;
};

/// A list of a dataset's samples. Each is looked up only when used, so a batch keeps few shards open.
class Samples {
 public:
  Samples(const Dataset& data, std::span<const int64_t> positions) : data_(data), positions_(positions) {}

  [[nodiscard]] int64_t size() const { return std::ssize(positions_); }
  [[nodiscard]] const Dataset& data() const { return data_; }
  Sample operator[](int64_t index) const {
    Sample sample = data_.at(positions_[index] % data_.size());
    sample.position = positions_[index];
    return sample;
  }

 private:
  const Dataset& data_;
  std::span<const int64_t> positions_;
};

}  // namespace dtrain
