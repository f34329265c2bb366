#pragma once

#include "dtrain/mpi/group.hpp"
#include "dtrain/shards/dataset.hpp"

/// These functions open a dataset for many ranks, of which one reads what all need. Each throws SharedError.
/// Collective: all ranks must call them.
namespace dtrain::run {

/// A rank's place among the ranks that read the same copy of a dataset. Nodes may have copies of their own.
struct CopyReaders {
  int first_rank = 0;
  /// How many of the ranks come before this one, and how many there are.
  int place = 0;
  int count = 0;
};

struct DatasetListing {
  shards::DatasetFiles files;
  CopyReaders readers;
};

/// Finds a dataset's files. One rank lists each copy and reads its manifest. The copies must agree.
DatasetListing list_dataset(const fs::path& path, const mpi::Group& group);

/// Takes the sizes of the shards from the manifest. If there is none, each rank opens a share of the files.
std::unique_ptr<Dataset> open_dataset(shards::DatasetFiles listing, const std::vector<std::string>& fields,
                                      const mpi::Group& group);

}  // namespace dtrain::run
