#pragma once

#include "dtrain/inference/trained_model.hpp"
#include "dtrain/mpi/group.hpp"

namespace dtrain {

/// Prints one line for each input, in one process. An operand is text, a file or shards; with none, the
/// inputs are the lines of standard input. If `drawings` is not empty, that folder gets each image with its
/// boxes.
void predict_operands(const TrainedModel& model, const device::Device& device,
                      std::span<const std::string> operands, const fs::path& drawings);

/// Predicts a dataset on all ranks. The answers go to the HDF5 file `out`, or are printed if that is empty.
/// Collective.
void predict_dataset(const TrainedModel& model, const device::Device& device, const fs::path& data,
                     const fs::path& out, const Group& group);

}  // namespace dtrain
