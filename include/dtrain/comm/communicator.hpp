#pragma once

#include <functional>
#include <memory>

#include "dtrain/comm/transport.hpp"
#include "dtrain/device/device.hpp"
#include "dtrain/mpi/world.hpp"

namespace at {
class Tensor;
}

namespace dtrain::comm {

/// Sums and gathers tensors across ranks, on the device that holds them, while that device keeps computing.
/// Only the main thread may use it. Destroying it before `close` abandons its collectives, and never waits.
///
/// A collective works in place on a contiguous float32, bfloat16 or int64 tensor, after all queued work. All
/// ranks must start the same collectives in the same order. Until `wait`, leave the tensor alone, and start
/// no other collective on it. Any number may be in flight, also while the ranks call a Group's collectives.
class Communicator {
 public:
  Communicator(c10::Device device, const mpi::Group& group) : device_(device), group_(group) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  /// Starts to give every rank the sum, with the same bits.
  virtual void start_all_reduce(const at::Tensor& values) = 0;
  /// Starts to give each rank the sum of its own part, and leaves its other parts unspecified. The size must
  /// be a multiple of the number of ranks, and rank r's part is the r-th equal part.
  virtual void start_reduce_scatter(const at::Tensor& values) = 0;
  /// Starts to fill the other ranks' parts from their owners. The parts are those of `start_reduce_scatter`.
  /// The rank's own part is only read, so any thread may read it meanwhile.
  virtual void start_all_gather(const at::Tensor& values) = 0;
  /// Lets running collectives make progress, without blocking. Throws ClusterError if one has failed.
  virtual void poll() = 0;
  /// Makes all later work see the results of the started collectives. On a GPU the host does not block.
  virtual void wait() = 0;
  /// Does the same for at least the first `count` collectives since the last `wait`. Of all-gathers, the
  /// later ones go on beside the work that follows.
  virtual void wait_for_first(int64_t count) = 0;
  /// Finishes the collectives and shuts the communicator down. Collective: all ranks must call it.
  virtual void close() = 0;
  [[nodiscard]] virtual Transport transport() const = 0;

  /// Polls `ended`, and throws if an all-reduce fails meanwhile. `needs_others` says whether the awaited work
  /// follows an all-reduce. If it does not, the watchdog blames this rank for a long wait.
  void wait_until(const std::function<bool()>& ended, bool needs_others = true);
  /// Calls `wait`, then blocks until the device is idle. Call it before reading a result back: a bare read
  /// would hang for ever if a rank has died, and would return garbage after a failed all-reduce.
  void synchronize(bool needs_others = true);

 protected:
  [[nodiscard]] const mpi::Group& group() const { return group_; }
  /// Returns the number of values in each rank's part. Throws unless the parts can be equal.
  [[nodiscard]] int64_t part_size(const at::Tensor& values) const;

 private:
  c10::Device device_;
  const mpi::Group& group_;
};

/// Returns an NCCL communicator for several GPUs, and otherwise an MPI one. `world` must outlive it, and must
/// have been created after `set_nccl_environment`. Collective.
std::unique_ptr<Communicator> make_communicator(const device::Device& device, mpi::World& world);

std::unique_ptr<Communicator> make_nccl_communicator(const device::Device& device, mpi::World& world);
/// Returns NCCL's version, such as "NCCL 2.28.9", or "" in a build without NCCL.
std::string nccl_version();

}  // namespace dtrain::comm
