#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "dtrain/core/scratch.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain {

/// Copies of the shards on each node's own disk, for as long as it lives.
class Stage {
 public:
  /// By the names for their folders.
  using Datasets = std::map<std::string, std::unique_ptr<Dataset>*>;

  /// Copies the datasets into a new folder in `place`, once on each node, and points them at the copies.
  /// Throws SharedError before anything is copied if a node lacks the space. Collective.
  Stage(const fs::path& place, const Datasets& datasets, const World& world);

  /// For the banner.
  [[nodiscard]] const std::string& summary() const { return summary_; }

 private:
  /// On a node's first rank.
  std::optional<ScratchFolder> folder_;
  std::string summary_;
};

}  // namespace dtrain
