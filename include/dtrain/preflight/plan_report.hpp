#pragma once

#include "dtrain/preflight/preview.hpp"
#include "dtrain/report/loader_need.hpp"

namespace dtrain {

/// The run that `dtrain plan` speaks of.
struct PlanSubject {
  const Survey& train;
  /// The run's folder, the checkpoint to resume from, and the run whose times give the estimates. Each may be
  /// empty.
  fs::path dir;
  fs::path checkpoint;
  fs::path timed_run;
};

/// What `dtrain plan` says of one node count.
struct Planned {
  Preview preview;
  std::optional<Estimate> estimate;
  std::optional<LoaderNeed> loader;
};

/// With `with_rates`, both of these also list the learning rate of every step.
Json planned_json(const Planned& planned, bool with_rates);
void print_plans(const PlanSubject& subject, std::span<const Planned> all, bool with_rates);

}  // namespace dtrain
