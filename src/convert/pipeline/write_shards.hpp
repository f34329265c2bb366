#pragma once

#include <optional>

#include "staged_samples.hpp"

namespace dtrain::convert {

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
