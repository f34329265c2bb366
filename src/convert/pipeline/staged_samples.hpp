#pragma once

#include <functional>
#include <vector>

#include "import_context.hpp"

namespace dtrain::convert {

/// Reads the samples of all PartFiles by number, from any number of threads. Only the index is in memory.
class StagedSamples {
 public:
  /// Passes the files' warnings and bad samples to `context`. If `by_class` is above 0, that fraction of each
  /// stratum is held out, and `PendingSample::held_out` is ignored.
  StagedSamples(ImportContext& context, double by_class);

  [[nodiscard]] int64_t size() const { return std::ssize(ends_); }
  /// Returns the numbers of the validation samples, or of the training samples.
  [[nodiscard]] std::vector<int64_t> samples_in_split(bool held_out) const;
  [[nodiscard]] std::span<const int64_t> strata() const { return strata_; }
  /// Returns the total size of the given samples, for each of their SampleParts.
  [[nodiscard]] std::vector<int64_t> bytes(std::span<const int64_t> samples) const;
  /// Calls `take` for each of `samples`, which must be in ascending order.
  void read(std::span<const int64_t> samples,
            const std::function<void(const shards::SampleParts&)>& take) const;

 private:
  void read_part_file(size_t part_file, std::span<const int64_t> samples,
                      const std::function<void(const shards::SampleParts&)>& take) const;
  void unpack(int64_t sample, std::span<const std::byte> stored,
              const std::function<void(const shards::SampleParts&)>& take) const;

  std::vector<fs::path> part_files_;
  size_t parts_;
  size_t input_;
  /// The number of the first sample in each PartFile, followed by the total count.
  std::vector<int64_t> starts_ = {0};
  std::vector<int64_t> ends_;
  std::vector<uint32_t> sizes_;
  std::vector<int64_t> strata_;
  std::vector<bool> held_out_;
  std::vector<bool> linked_;
};

/// Complete shards in the work folder, which are not yet moved into the output folder.
struct StagedShards {
  fs::path folder;
  std::vector<shards::Manifest::Entry> entries;
  int64_t samples = 0;
  /// The number of shards that an earlier run had already written.
  int64_t reused = 0;
};

/// Spreads the samples evenly over `count` shards, and writes those to a new folder inside `work`.
StagedShards write_shards(const StagedSamples& staged_samples, std::vector<int64_t> samples,
                          std::optional<int64_t> count, const ImportContext& context, const fs::path& work);

}  // namespace dtrain::convert
