#pragma once

#include <cstdint>

#include "dtrain/mpi/group.hpp"

namespace dtrain::mpi {

/// The CPUs that the launcher lets a rank run on.
struct CpuBinding {
  int64_t cpus = 1;
  /// This rank's fair share of its CPUs: a CPU that n ranks may use counts as 1/n.
  double share = 1;
  /// Whether all of this rank's CPUs are hardware threads of a single core.
  bool one_core = false;
  /// How many of the node's CPUs no rank may use.
  int64_t unused = 0;

  /// Collective: all ranks of `node` must call it.
  static CpuBinding of_this_rank(const Group& node);
};

}  // namespace dtrain::mpi
