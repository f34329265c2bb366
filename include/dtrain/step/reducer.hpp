#pragma once

#include <ATen/core/Tensor.h>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/comm/slices.hpp"
#include "dtrain/optim/arena.hpp"

namespace dtrain::step {

/// Everything that is summed over the lanes of a step, in the flat tensor `all`. The other members are views.
struct ReduceBuffer {
  ReduceBuffer(int64_t lanes, int64_t slot_size, const optim::Arena& statistics, const optim::Arena& weights);

  at::Tensor all;
  /// The part of `all` before the gradients.
  at::Tensor head;
  /// The first part of `all`. Each lane writes its loss and its numbers of samples and tokens in a row of its
  /// own, so that the all-reduce gathers the rows.
  at::Tensor slots;
  /// The part that every lane adds to: the change to BatchNorm's running statistics, and then the gradients.
  at::Tensor summed;
  at::Tensor statistics_change;
  at::Tensor gradients;
};

/// Sums a `ReduceBuffer` over all lanes of all ranks. After `reduce`, every rank's buffer holds the total of
/// its head, and of the gradients that the rank owns in `partition`: all of them, or its share.
class GradientReducer {
 public:
  virtual ~GradientReducer() = default;

  /// The buffer must hold zeros when the step's first lane runs.
  virtual void begin_step() = 0;
  /// May start to sum the next gradient slice, which is complete on this rank, while backward goes on.
  virtual void send_slice() = 0;
  /// Lets the all-reduces that have started make progress.
  virtual void poll() = 0;
  virtual void end_lane() = 0;
  /// Returns the host's seconds in sending since `begin_step`. Every rank must call it, even after a failure.
  virtual double end_lanes() = 0;
  /// Returns false if fixed point overflowed, and the step must be rerun. Collective: all ranks must call it.
  virtual bool fits() = 0;
  /// Completes the all-reduce. Collective.
  virtual void reduce() = 0;
};

/// Sums in floating point, so the result depends on the ranks. Gradients are summed in `slices`.
std::unique_ptr<GradientReducer> make_float_reducer(const ReduceBuffer& buffer,
                                                    const comm::GradientSlices& slices,
                                                    const FlatPartition& partition, bool as_bf16,
                                                    comm::Communicator& communicator);

/// Sums in 64-bit fixed point, so the result does not depend on the order. `bits` is the number of fractional
/// bits, and must outlive the reducer. Each step reads one number from the device to adapt `bits`.
std::unique_ptr<GradientReducer> make_exact_reducer(const ReduceBuffer& buffer,
                                                    const FlatPartition& partition, int64_t& bits,
                                                    comm::Communicator& communicator,
                                                    const mpi::Group& group);

}  // namespace dtrain::step
