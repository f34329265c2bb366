#pragma once

#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/shards/contents.hpp"
#include "dtrain/shards/dataset.hpp"

/// What `inspect` and `verify` both read of a dataset.
namespace dtrain {

/// Those of its first file.
inline Contents contents_of(const Listing& listing) {
  Contents contents{h5::Reader(listing.files.front())};
  if (contents.entries().empty()) throw InputError("{} holds no datasets.", listing.files.front().string());
  return contents;
}

/// The value as ids, which must be in the legend.
inline std::vector<int64_t> ids_of(const Sample& sample, size_t field, const Legend& legend) {
  std::vector<int64_t> ids;
  for (const double number : sample.read(field).numbers()) {
    if (!(number >= 0 && number < static_cast<double>(legend.size()))) {
      throw InputError("{} has the id {}, but the manifest knows only {}. Shard the data again.",
                       sample.place(), number, legend.size());
    }
    ids.push_back(static_cast<int64_t>(number));
  }
  return ids;
}

}  // namespace dtrain
