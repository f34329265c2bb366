#pragma once

#include "dtrain/optim/optimizer.hpp"

/// The table of optimizers. Each line names a function, in the optimizer's own file, that describes it.
#define DTRAIN_BUILT_IN_OPTIMIZERS(X) \
  X(sgd_optimizer)                    \
  X(adam_optimizer)                   \
  X(adamw_optimizer)                  \
  X(lars_optimizer)                   \
  X(lamb_optimizer)                   \
  X(muon_optimizer)

namespace dtrain::optim {

#define DTRAIN_DECLARE_OPTIMIZER(function) OptimizerKind function();
DTRAIN_BUILT_IN_OPTIMIZERS(DTRAIN_DECLARE_OPTIMIZER)

}  // namespace dtrain::optim
