#pragma once

#include "dtrain/optim/optimizer.hpp"
#include "dtrain/report/record.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// Adds to a run's log what its task and its optimizer say of themselves. A task from a plug-in that is not
/// loaded keeps the defaults.
inline Record with_traits(Record log) {
  for (const TaskKind& task : task_kinds()) {
    if (task.name != log.key("task")) continue;
    log.traits = {.loss_unit = task.loss_unit,
                  .first_loss_varies = task.first_loss_varies,
                  .has_beam_search = task.has_beam_search};
  }
  for (const OptimizerKind& optimizer : optimizer_kinds()) {
    if (optimizer.name == log.key("optim.name")) log.traits.is_like_sgd = optimizer.is_like_sgd;
  }
  return log;
}

}  // namespace dtrain
