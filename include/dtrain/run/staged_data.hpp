#pragma once

#include "dtrain/io/scratch_folder.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain::run {

/// Copies of the shards on each node's local disk (data.stage). The destructor deletes the copies.
class StagedData {
 public:
  /// The datasets to copy, each under the name of the subfolder that its copy gets.
  using Datasets = std::map<std::string, std::unique_ptr<Dataset>*>;

  /// Copies the datasets into a new folder in `place`, once on each node, and points them at the copies.
  /// Throws SharedError, before copying, if a node lacks the space. Collective: all ranks must call it.
  StagedData(const fs::path& place, const Datasets& datasets, const mpi::World& world);

  /// A line for the banner, which says how much was copied and where.
  [[nodiscard]] const std::string& summary() const { return summary_; }

 private:
  /// Only each node's first rank owns the folder.
  std::optional<io::ScratchFolder> folder_;
  std::string summary_;
};

}  // namespace dtrain::run
