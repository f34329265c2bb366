#pragma once

#include <cstdint>

#include "dtrain/mpi/group.hpp"

namespace dtrain {

/// The CPUs that the launcher lets a rank run on.
struct Binding {
  int64_t cpus = 1;
  /// A CPU that n ranks may use counts 1/n.
  double share = 1;
  /// Whether they are all hardware threads of one core.
  bool one_core = false;
  /// The node's CPUs that no rank may use.
  int64_t unused = 0;

  /// Collective over the ranks of a node.
  static Binding of_this_rank(const Group& node);
};

}  // namespace dtrain
