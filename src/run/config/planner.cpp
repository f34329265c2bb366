#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/resolve.hpp"
#include "run/weights/new_model.hpp"

namespace dtrain::run {

Planner::Planner(Request request) : request_(std::move(request)) {
  const Config& config = request_.config;
  mpi::RankStatus status("");
  const mpi::Group alone = mpi::Group::single_process(status);
  if (std::error_code absent; fs::is_directory(config.run.dir, absent)) {
    const RunFolder folder(config.run.dir);
    folder.check_usable();
    const CheckpointSearch search = CheckpointSearch::find_newest(folder.checkpoints(), alone);
    warnings_ = search.warnings;
    if (search.newest_intact) saved_ = SavedRun::read(*search.newest_intact);
  }
  if (!saved_ && !config.run.from.empty()) {
    saved_ = SavedRun::branch_from(checkpoint_to_go_on_from(config.run.from), alone);
  }
  resolve_fields(request_, saved_, alone);
  data_.train = scan_training_set(config, saved_, alone, warnings_);
  data_.valid = scan_validation_sets(config, saved_, data_.train, alone, warnings_);
  data_.noise = open_noise_of_run(request_, saved_, alone);
}

LaunchPlan Planner::at(int64_t nodes, int64_t ranks) const {
  Request request = request_;
  std::vector<Warning> warnings = warnings_;
  append(warnings, resolve_for_launch(request, saved_, nodes, ranks));
  mpi::RankStatus status("");
  const BatchLimit limit = resolve_batch_limit(request.config, saved_, data_.train, ceil_div(ranks, nodes),
                                               mpi::Group::single_process(status));
  const RunState next = start_or_resume(saved_, request.config, limit, data_.train, data_.valid);
  append(warnings, next.plan.warnings());
  return {.nodes = nodes, .ranks = ranks, .state = next, .warnings = warnings};
}

RunModel Planner::build_model() const {
  mpi::RankStatus status("");
  const mpi::Group alone = mpi::Group::single_process(status);
  const tasks::ConfiguredTask task = request_.config.configured_task();
  std::vector<Warning> ignored;
  return saved_ ? rebuild_model(task, saved_->data, data_, alone, ignored)
                : build_new_model(task, data_, alone, ignored);
}

}  // namespace dtrain::run
