#pragma once

#include "dtrain/run/config/request.hpp"
#include "dtrain/run/config/saved_run.hpp"
#include "dtrain/run/dataset_info.hpp"

/// The steps from a request to a plan, which `prepare_run` and `Planner` share. In each, `saved` is the
/// checkpoint to resume from, if there is one. All ranks must call a function that is marked collective.
namespace dtrain::run {

/// Applies the field names that model.init brings. For task script, it then fills in an unset data.fields:
/// from the checkpoint, or with every field of the data. Collective.
void resolve_fields(Request& request, const std::optional<SavedRun>& saved, const mpi::Group& group);
/// Checks the config against the run that is already in run.dir, and sets batch.lanes and
/// scale.reference_batch for a launch of this size.
std::vector<Warning> resolve_for_launch(Request& request, const std::optional<SavedRun>& saved, int64_t nodes,
                                        int64_t ranks);
/// Scans data.train, checks it against the checkpoint, and filters it by length. Collective.
DatasetInfo scan_training_set(const Config& config, const std::optional<SavedRun>& saved,
                              const mpi::Group& group, std::vector<Warning>& warnings);
/// If there is a data.valid, scans it and then valid.sets, and checks that `train` holds none of them.
/// Collective.
std::vector<DatasetInfo> scan_validation_sets(const Config& config, const std::optional<SavedRun>& saved,
                                              const DatasetInfo& train, const mpi::Group& group,
                                              std::vector<Warning>& warnings);

/// Works out scale.max_batch for this launch, and refuses one with too many lanes for it. Collective.
BatchLimit resolve_batch_limit(const Config& config, const std::optional<SavedRun>& saved,
                               const DatasetInfo& train, int64_t ranks_per_node, const mpi::Group& group);

RunState start_or_resume(const std::optional<SavedRun>& saved, const Config& config, const BatchLimit& limit,
                         const DatasetInfo& train, std::span<const DatasetInfo> valid);

/// Opens augment.noise, if it is set. Throws SharedError if a resumed run had other noise, unless the change
/// is accepted. Collective.
std::shared_ptr<loader::NoiseSet> open_noise_of_run(const Request& request,
                                                    const std::optional<SavedRun>& saved,
                                                    const mpi::Group& group);

}  // namespace dtrain::run
