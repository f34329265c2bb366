#pragma once

#include "dtrain/train/train.hpp"

namespace dtrain::train {

/// A short run from the initial weights, which goes through its plan's whole schedule in `steps`.
struct TrialSetup {
  ReplicaOptions replica;
  run::Plan plan;
  int64_t steps = 0;
};

struct TrialOutcome {
  int64_t samples = 0;
  /// The training loss without dropout, on the same samples after every trial. It is NaN if there are none.
  double loss = NAN;
};

/// Trains a prepared run's model again and again, and writes nothing. There may be more ranks than a trial
/// has lanes, and the results do not depend on their number. All methods are collective.
class TrialRunner {
 public:
  /// The run and the world must outlive this object. `graphs` is the value of run.graphs.
  TrialRunner(run::Run& run, const run::DataConfig& data, std::string graphs, bool has_plugins,
              mpi::World& world);
  TrialRunner(const TrialRunner&) = delete;
  TrialRunner& operator=(const TrialRunner&) = delete;
  ~TrialRunner();

  /// Makes the first step of `plan` the samples on which trials are compared.
  void compare_on(const run::Plan& plan);
  /// Calls `goes_on` after each step, with the steps done, and gives up if that is false on any rank.
  std::optional<TrialOutcome> run(const TrialSetup& setup, const std::function<bool(int64_t)>& goes_on);
  /// Call this after the last trial.
  void close();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace dtrain::train
