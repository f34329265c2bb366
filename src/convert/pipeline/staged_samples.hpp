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

}  // namespace dtrain::convert
