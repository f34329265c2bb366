#pragma once

#include "dtrain/run/config/config.hpp"
#include "dtrain/train/train.hpp"

namespace dtrain::app {

train::ReplicaOptions replica_options(const run::Config& config, const run::PlanOptions& plan,
                                      const run::RunModel& model);

}  // namespace dtrain::app
