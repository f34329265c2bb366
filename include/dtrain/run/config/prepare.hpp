#pragma once

#include "dtrain/run/config/request.hpp"
#include "dtrain/run/config/saved_run.hpp"
#include "dtrain/run/run.hpp"

namespace dtrain::run {

/// Resolves the request's config for this launch, and opens the checkpoint, device, data and model. Throws
/// SharedError if any of them is wrong. Collective: all ranks must call it.
Run prepare_run(Request& request, const mpi::World& world);

/// Resolves a request for launches of any size, by the code that `prepare_run` uses, but with no MPI or
/// device. It writes nothing, and takes no lock.
class Planner {
 public:
  /// Throws for anything wrong with the data or the checkpoint.
  explicit Planner(Request request);

  /// Plans a launch on `nodes` nodes with `ranks` ranks in all. Throws InputError if it would be refused.
  [[nodiscard]] LaunchPlan at(int64_t nodes, int64_t ranks) const;
  [[nodiscard]] const DatasetInfo& train() const { return data_.train; }
  [[nodiscard]] const Config& config() const { return request_.config; }
  /// Builds the model on the CPU, as a launch would, but loads no checkpoint into it.
  [[nodiscard]] RunModel build_model() const;
  /// The checkpoint that a launch would resume from, or an empty path.
  [[nodiscard]] fs::path checkpoint() const { return saved_ ? saved_->checkpoint : ""; }

 private:
  Request request_;
  std::optional<SavedRun> saved_;
  RunData data_;
  std::vector<Warning> warnings_;
};

}  // namespace dtrain::run
