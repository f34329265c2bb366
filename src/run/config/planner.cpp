#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/resolve.hpp"

namespace dtrain {

Planner::Planner(Request request) : request_(std::move(request)) {
  Config& config = request_.config;
  if (std::error_code absent; fs::is_directory(config.run.dir, absent)) {
    const RunFolder folder(config.run.dir);
    folder.check_usable();
    const Fallback fallback = Fallback::search(folder.checkpoints(), [] {});
    warnings_ = fallback.warnings;
    if (fallback.sound) saved_ = SavedRun::read(*fallback.sound);
  }
  settle_fields(config, saved_);
  Activity activity("");
  const Group alone = Group::alone(activity);
  train_ = survey_training_set(config, saved_, alone, warnings_);
  valid_ = survey_validation_sets(config, alone);
}

LaunchPlan Planner::at(int64_t nodes, int64_t ranks) const {
  Request request = request_;
  std::vector<Warning> warnings = warnings_;
  append(warnings, settle_config(request, saved_, nodes, ranks));
  const Continuation next = begin_or_continue(saved_, request.config, train_, valid_);
  append(warnings, next.plan.warnings());
  return {.nodes = nodes, .ranks = ranks, .next = next, .warnings = warnings};
}

}  // namespace dtrain
