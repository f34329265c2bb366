#pragma once

#include "dtrain/run/warning.hpp"
#include "train/replica.hpp"

namespace dtrain::train {

/// Throws SharedError that names the ranks whose weights' checksum differs from the others'. Collective.
void check_replicas(int64_t checksum, int64_t step, const mpi::Group& group);

/// Counts the steps that are skipped because their loss or gradient is not finite, to detect divergence.
class DivergenceGuard {
 public:
  DivergenceGuard(int64_t total_steps, const mpi::Group& group);

  /// Records the next step's result, and returns any warning about it. Collective: all ranks must call it.
  std::vector<run::Warning> record(const StepResult& result);
  /// Throws SharedError, on all ranks alike, if too many steps in a row were skipped.
  void check() const;
  [[nodiscard]] bool last_step_skipped() const { return in_a_row_ > 0; }

 private:
  [[nodiscard]] run::Warning bad_lane_warning(const StepResult& result) const;

  const mpi::Group& group_;
  int64_t limit_;
  int64_t skipped_ = 0;
  int64_t in_a_row_ = 0;
  bool diverged_ = false;
};

}  // namespace dtrain::train
