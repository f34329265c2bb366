#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <string>

#include "dtrain/mpi/world.hpp"

namespace at {
class Tensor;
}

namespace dtrain {

/// Sums tensors over the ranks, on the device where they live.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// In place, for a contiguous float32 or int64 tensor. Whatever is done with the tensor afterwards
  /// sees the sum; the host need not have waited for it. Collective.
  virtual void all_reduce(const at::Tensor& values) = 0;
  /// Waits until every sum so far has ended. Call it before reading anything back from the device: a rank
  /// that waited for a dead one in that read would look stuck itself.
  virtual void finish() = 0;
  [[nodiscard]] virtual std::string name() const = 0;
};

/// NCCL for GPUs, and MPI for CPUs. The group must outlive it. Collective.
std::unique_ptr<Communicator> make_communicator(c10::Device device, const Group& group);

std::unique_ptr<Communicator> make_nccl_communicator(c10::Device device, const Group& group);
/// "NCCL 2.28.9", or "" in a build without it.
std::string nccl_version();

}  // namespace dtrain
