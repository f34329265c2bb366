#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "dtrain/core/flat_partition.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain::ops {

/// The ranks that train the same weights, and so can divide the work of an update.
struct Peers {
  enum class Collective : uint8_t { all_reduce, reduce_scatter, all_gather };

  int rank = 0;
  int size = 1;
  /// Starts an in-place collective, after all work that is queued on the device.
  std::function<void(Collective, const at::Tensor&)> start;
  /// Makes all later work see the results of the started collectives.
  std::function<void()> wait;
};

/// The part of the flat weights that this rank updates: all of them, or its share under optim.shard. A *flat*
/// tensor is laid out like the weights, and an *own* tensor holds only this rank's pieces, end to end.
/// A CUDA graph may capture any method.
struct Share {
  /// Norms are taken block by block, so that they do not depend on which rank owns which blocks. A block also
  /// fills a 4 KiB page of a checkpoint.
  static constexpr int64_t kBlock = 1024;
  /// A rank's pieces are multiples of this. ATen would reduce a lone block with another kernel than several.
  static constexpr int64_t kGrain = 2 * kBlock;

  Peers peers;
  FlatPartition partition;
  /// The number of blocks that hold weights, if every weight begins on a block, and otherwise 0.
  int64_t blocks = 0;

  /// Views of this rank's pieces of `ranges`, in a flat tensor or in an own one.
  [[nodiscard]] std::vector<at::Tensor> in_flat(const at::Tensor& flat, std::span<const Range> ranges) const;
  [[nodiscard]] std::vector<at::Tensor> in_own(const at::Tensor& own, std::span<const Range> ranges) const;
  /// Views of all of this rank's pieces of a flat tensor.
  [[nodiscard]] std::vector<at::Tensor> in_flat(const at::Tensor& flat) const;
  /// Returns new zeros, or a new copy, for this rank's pieces of a flat tensor.
  [[nodiscard]] at::Tensor own_zeros(const at::Tensor& flat) const;
  [[nodiscard]] at::Tensor own_copy(const at::Tensor& flat) const;
  /// Calls `work` with each of this rank's pieces, as a view of `flat` and as a view of `own`.
  void for_each_piece(const at::Tensor& flat, const at::Tensor& own,
                      const std::function<void(const at::Tensor&, const at::Tensor&)>& work) const;

  /// Returns the norm of each block of a flat tensor of `size` values, of which `pieces` are this rank's.
  /// `blocks` must not be 0. Collective: all ranks must call it.
  [[nodiscard]] at::Tensor block_norms(std::span<const at::Tensor> pieces, int64_t size) const;
  /// Returns the sum of the squares of a flat tensor, from the values of their owners. Collective.
  [[nodiscard]] at::Tensor squares(const at::Tensor& flat) const;

  /// Gives every rank the owners' values of at least `range` in a flat tensor. Collective.
  void gather(const at::Tensor& flat, Range range) const;
  /// Only starts to do so, outside any graph, for all of the tensor. `peers.wait` ends it.
  void start_gather(const at::Tensor& flat) const;
  /// Sums at least `range` of a flat tensor over the ranks. Only its owner gets a value's sum. Collective.
  void sum_for_owners(const at::Tensor& flat, Range range) const;
};

/// Calls the elementwise `work` on two one-dimensional tensors of one size. A CPU rounds a product and a sum
/// otherwise in its vector loop than in the loop's tail, so threads here divide the tensors only at blocks.
void in_whole_blocks(const at::Tensor& target, const at::Tensor& source,
                     const std::function<void(const at::Tensor&, const at::Tensor&)>& work);

}  // namespace dtrain::ops
