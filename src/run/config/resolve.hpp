#pragma once

#include <optional>
#include <vector>

#include "dtrain/run/config/request.hpp"
#include "dtrain/run/config/saved_run.hpp"
#include "dtrain/run/dataset_info.hpp"

/// The steps from a request to a plan, which a launch and its preview share. `saved` is the checkpoint to go
/// on from.
namespace dtrain {

/// A script model gets every field, unless it is told which.
void settle_fields(Config& config, const std::optional<SavedRun>& saved);
/// Holds the config against the run in run.dir, and fits it to the launch.
std::vector<Warning> settle_config(Request& request, const std::optional<SavedRun>& saved, int64_t nodes,
                                   int64_t ranks);
/// Adds to `warnings`. Collective.
Survey survey_training_set(const Config& config, const std::optional<SavedRun>& saved, const Group& group,
                           std::vector<Warning>& warnings);
/// Opens data.valid if there is one, and then valid.sets. Collective.
std::vector<Survey> survey_validation_sets(const Config& config, const Group& group);

Continuation begin_or_continue(const std::optional<SavedRun>& saved, const Config& config,
                               const Survey& train, std::span<const Survey> valid);

}  // namespace dtrain
