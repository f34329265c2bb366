#pragma once

#include "dtrain/comm/communicator.hpp"
#include "dtrain/loader/loading_rate.hpp"
#include "dtrain/models/model.hpp"
#include "dtrain/report/loader_sizing.hpp"
#include "dtrain/shards/dataset.hpp"

/// The measurements of `dtrain doctor`. Each takes about a second, and is collective: all ranks must call it.
namespace dtrain::preflight {

/// Returns the median time of an all-reduce of `floats` values, on the slowest rank. Throws SharedError if
/// the all-reduce gives a wrong result.
double all_reduce_seconds(int64_t floats, const device::Device& device, comm::Communicator& communicator,
                          const mpi::Group& group);

/// Returns each rank's FLOP/s in matrix multiplies, or 0 for a rank whose `takes_part` is false.
std::vector<double> measure_flops(bool takes_part, const device::Device& device,
                                  comm::Communicator& communicator, const mpi::Group& group);

struct ReadRates {
  std::vector<double> samples;
  std::vector<double> bytes;
};
/// Returns the samples and bytes per second that one thread on each rank reads at random, all ranks at once.
ReadRates measure_read_rates(const Dataset& data, const mpi::Group& group);

/// Estimates the loader cores that a GPU needs, from how fast one thread of the slowest rank loads this data.
/// Returns nothing unless the data has encoded images.
std::optional<report::LoaderSizing> estimate_loader_sizing(const Dataset& data,
                                                           loader::LoadingBenchmark trial,
                                                           const ModelConfig& model, const mpi::Group& group);

/// Returns a message for each node that cannot write in `folder`, or whose test file rank 0 does not see
/// there. The folder is created if need be, and the test files are removed.
std::vector<std::string> check_shared_folder(const fs::path& folder, const mpi::World& world);

}  // namespace dtrain::preflight
