#pragma once

#include "dtrain/optim/optimizer.hpp"
#include "dtrain/report/run_log.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::run {

/// Adds to a run's log what its task and its optimizer say of themselves. A task from a plug-in that is not
/// loaded keeps the defaults.
inline report::RunLog with_traits(report::RunLog log) {
  for (const TaskKind& task : task_kinds()) {
    if (task.name != log.config_value("task")) continue;
    log.traits = {.loss_unit = task.loss_unit,
                  .first_loss_varies = task.first_loss_varies,
                  .has_beam_search = task.has_beam_search};
  }
  for (const optim::OptimizerKind& optimizer : optim::optimizer_kinds()) {
    if (optimizer.name == log.config_value("optim.name")) log.traits.is_like_sgd = optimizer.is_like_sgd;
  }
  return log;
}

}  // namespace dtrain::run
