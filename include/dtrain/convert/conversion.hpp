#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/convert/importer.hpp"
#include "dtrain/convert/progress.hpp"

namespace dtrain {

/// One of the processes that share a conversion, from 0.
struct Part {
  int64_t index = 0;
  int64_t count = 1;
};

/// The flags that every KIND takes.
struct ConversionOptions {
  fs::path out;
  std::optional<int64_t> shards;
  fs::path like;
  double valid_fraction = 0;
  fs::path valid_out;
  bool force = false;
  bool skips_bad = false;
  std::optional<int64_t> threads;
  Part part;

  void declare(Keys& keys);
};

/// Reads the sources and writes them as mixed shards, going on from what an earlier try has left. A dataset
/// that is there stays whole until the new one is. Returns lines for the user.
std::vector<std::string> convert(const ImporterKind& kind, Importer& importer,
                                 const std::vector<fs::path>& sources, const ConversionOptions& options,
                                 Meter& meter);

}  // namespace dtrain
