#pragma once

#include <string>
#include <vector>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/loader/loading_rate.hpp"
#include "dtrain/models/model.hpp"
#include "dtrain/report/loader_need.hpp"
#include "dtrain/shards/dataset.hpp"

/// The measurements of `dtrain doctor`. Each takes about a second, and is collective.
namespace dtrain {

/// The median seconds of an all-reduce of so many floats, on the slowest rank. Throws SharedError if a sum is
/// wrong.
double all_reduce_seconds(int64_t floats, const device::Device& device, Communicator& communicator,
                          const Group& group);

/// Each rank's floating-point operations a second in matrix products, or 0 for one that sits the test out.
std::vector<double> compute_rates(bool takes_part, const device::Device& device, Communicator& communicator,
                                  const Group& group);

struct ReadRate {
  double samples = 0;
  double bytes = 0;
};
/// What one thread on each rank reads in a second, of samples drawn at random, while all do.
std::vector<ReadRate> read_rates(const Dataset& data, const Group& group);

/// What a GPU needs of its loader by estimate, against this data's rate on one thread of the slowest rank.
/// Returns nothing unless the data has encoded pictures.
std::optional<LoaderNeed> loader_need(const Dataset& data, LoadingTrial trial, const ModelConfig& model,
                                      const Group& group);

/// For each node that cannot write in `folder`, or whose file rank 0 does not see there, a sentence. It
/// leaves nothing behind but the folder.
std::vector<std::string> faults_of_folder(const fs::path& folder, const World& world);

}  // namespace dtrain
