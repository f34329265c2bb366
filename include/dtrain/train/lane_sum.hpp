#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "dtrain/comm/communicator.hpp"

namespace dtrain {

/// Adds up what all the lanes of a step produce, on every rank.
///
/// Lanes work on one flat payload. They add to its first `summed` values; each of the rest is written
/// by one lane alone. After `reduce` it holds the total.
class LaneSum {
 public:
  virtual ~LaneSum() = default;

  virtual void begin_step() = 0;
  virtual void end_lane() = 0;
  /// Whether the ranks' sums are sound. If not, the step is to be run again. Collective.
  virtual bool fits(const Group& group) = 0;
  /// Collective.
  virtual void reduce(Communicator& communicator) = 0;
};

/// Floats, added in whatever order the lanes and ranks fall.
std::unique_ptr<LaneSum> make_float_sum(const at::Tensor& payload);

/// 64-bit fixed point, whose sums have no order. `bits` is the binary point, which follows the size of the
/// values from step to step; it must outlive the sum.
std::unique_ptr<LaneSum> make_exact_sum(const at::Tensor& payload, int64_t summed, int64_t lanes,
                                        int64_t& bits);

}  // namespace dtrain
