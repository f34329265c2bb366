#pragma once

#include <optional>

#include "staged_samples.hpp"

namespace dtrain {

/// Whole shards that wait to be published.
struct StagedShards {
  fs::path folder;
  std::vector<Manifest::Entry> entries;
  int64_t samples = 0;
  /// Those that an earlier try had written.
  int64_t found = 0;
};

/// Mixes the samples into shards, in a folder of their own within `work`.
StagedShards write_shards(const Stock& stock, std::vector<int64_t> samples, std::optional<int64_t> count,
                          const Intake& intake, const fs::path& work);

}  // namespace dtrain
