#pragma once

#include "dtrain/run/config/request.hpp"
#include "dtrain/run/config/saved_run.hpp"
#include "dtrain/run/run.hpp"

namespace dtrain {

/// Fits the request's config to the launch, and opens all that it names. Throws SharedError for anything
/// wrong with the request, the launch or the data. Collective.
Run prepare_run(Request& request, const World& world);

/// Resolves a request for launches of any size, by the code that `prepare_run` uses, but with no MPI, device
/// or model. It writes nothing, and takes no lock.
class Planner {
 public:
  /// Throws for anything wrong with the data or the checkpoint.
  explicit Planner(Request request);

  /// Throws InputError if such a launch would be refused.
  [[nodiscard]] LaunchPlan at(int64_t nodes, int64_t ranks) const;
  [[nodiscard]] const Survey& train() const { return train_; }
  [[nodiscard]] const std::optional<SavedRun>& saved() const { return saved_; }

 private:
  Request request_;
  std::optional<SavedRun> saved_;
  Survey train_;
  std::vector<Survey> valid_;
  std::vector<Warning> warnings_;
};

}  // namespace dtrain
