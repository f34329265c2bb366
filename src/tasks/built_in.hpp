#pragma once

#include "dtrain/tasks/task.hpp"

/// The table of built-in tasks. Each line names a function, in the task's own file, that describes it.
#define DTRAIN_BUILT_IN_TASKS(X) \
  X(classify_task)               \
  X(regress_task)                \
  X(seq2seq_task)                \
  X(lm_task)                     \
  X(ctc_task)                    \
  X(transducer_task)             \
  X(detect_task)                 \
  X(script_task)

namespace dtrain::tasks {

#define DTRAIN_DECLARE_TASK(function) TaskKind function();
DTRAIN_BUILT_IN_TASKS(DTRAIN_DECLARE_TASK)

}  // namespace dtrain::tasks
