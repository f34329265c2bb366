#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/convert/importer.hpp"
#include "dtrain/convert/progress.hpp"

namespace dtrain::convert {

/// This process's share of a conversion that several run together, from --part. The index counts from 0.
struct WorkShare {
  int64_t index = 0;
  int64_t count = 1;
};

/// The flags that every importer takes.
struct ConversionOptions {
  fs::path out;
  std::optional<int64_t> shards;
  fs::path like;
  double valid_fraction = 0;
  fs::path valid_out;
  bool force = false;
  bool skips_bad = false;
  std::optional<int64_t> threads;
  WorkShare part;

  void declare(config::Keys& keys);
};

/// Converts the sources into shuffled shards, resuming from what an earlier run has left. An existing dataset
/// stays intact until the new one is complete. Returns the lines to print.
std::vector<std::string> run_conversion(const ImporterKind& kind, Importer& importer,
                                        const std::vector<fs::path>& sources,
                                        const ConversionOptions& options, ConversionProgress& progress);

}  // namespace dtrain::convert
