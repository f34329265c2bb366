#pragma once

#include "dtrain/run/run.hpp"

/// These functions build the task and its model. Collective: all ranks must call them.
namespace dtrain::run {

/// Builds the model of a new run. Rank 0 measures the fields that are standardised, and loads model.init.
RunModel build_new_model(const tasks::ConfiguredTask& task, const RunData& data, const mpi::Group& group,
                         std::vector<Warning>& warnings);

/// Builds the model that a checkpoint with the spec `saved` holds, but does not load its weights.
RunModel rebuild_model(const tasks::ConfiguredTask& task, const DataSpec& saved, const RunData& data,
                       const mpi::Group& group, std::vector<Warning>& warnings);

/// Whether the model has BatchNorm layers that train. It builds no model, but reads a user's from the `saved`
/// run, if that is not null, or else from model.file if that exists.
bool has_batch_norm(const tasks::ConfiguredTask& task, const DataSpec* saved);

}  // namespace dtrain::run
