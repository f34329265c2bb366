#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/convert/importer.hpp"

namespace dtrain {

/// The flags that every KIND takes.
struct ConversionOptions {
  fs::path out;
  std::optional<int64_t> shards;
  fs::path like;
  double valid_fraction = 0;
  fs::path valid_out;
  bool force = false;

  void declare(Keys& keys);
};

/// Reads the sources and writes them as mixed shards. Nothing is written or removed until all of the
/// input has been read. Returns lines for the user.
std::vector<std::string> convert(const ImporterKind& kind, const Importer& importer,
                                 const std::vector<fs::path>& sources, const ConversionOptions& options);

}  // namespace dtrain
