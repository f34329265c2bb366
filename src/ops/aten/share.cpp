#include "dtrain/ops/share.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "dtrain/device/graph.hpp"
#include "dtrain/ops/reductions.hpp"
#include "ops/cpu/parallel.hpp"

namespace dtrain::ops {
namespace {

std::vector<at::Tensor> views_of_pieces(const FlatPartition& partition, const at::Tensor& tensor,
                                        std::span<const Range> ranges, Range FlatPartition::Piece::* place) {
  std::vector<at::Tensor> views;
  for (const Range range : ranges) {
    for (const FlatPartition::Piece& piece : partition.own(range)) {
      views.push_back(part_of(tensor, piece.*place));
    }
  }
  return views;
}

/// A GPU reduces a row of 32 values within one warp, in an order that the number of rows does not change.
at::Tensor norms_of_32(const at::Tensor& values) {
  static_assert(Share::kBlock == int64_t{32} * 32);
  return at::linalg_vector_norm(values.view({-1, 32}), 2, 1);
}

void start_on_slices(const Share& share, Peers::Collective collective, const at::Tensor& flat, Range range) {
  for (const Range slice : share.partition.slices(range)) share.peers.start(collective, part_of(flat, slice));
}

void run_on_slices(const Share& share, Peers::Collective collective, const at::Tensor& flat, Range range) {
  device::outside_graph([share, collective, flat, range] {
    start_on_slices(share, collective, flat, range);
    share.peers.wait();
  });
}

}  // namespace

std::vector<at::Tensor> Share::in_flat(const at::Tensor& flat, std::span<const Range> ranges) const {
  return views_of_pieces(partition, flat, ranges, &FlatPartition::Piece::flat);
}

std::vector<at::Tensor> Share::in_own(const at::Tensor& own, std::span<const Range> ranges) const {
  return views_of_pieces(partition, own, ranges, &FlatPartition::Piece::local);
}

std::vector<at::Tensor> Share::in_flat(const at::Tensor& flat) const {
  return in_flat(flat, std::array{Range{.end = flat.numel()}});
}

at::Tensor Share::own_zeros(const at::Tensor& flat) const {
  return at::zeros({partition.local({.end = flat.numel()}).size()}, flat.options());
}

at::Tensor Share::own_copy(const at::Tensor& flat) const {
  return partition.is_split() ? at::cat(in_flat(flat)) : flat.clone();
}

void Share::for_each_piece(const at::Tensor& flat, const at::Tensor& own,
                           const std::function<void(const at::Tensor&, const at::Tensor&)>& work) const {
  for (const FlatPartition::Piece& piece : partition.own({.end = flat.numel()})) {
    work(part_of(flat, piece.flat), part_of(own, piece.local));
  }
}

at::Tensor Share::block_norms(std::span<const at::Tensor> pieces, int64_t size) const {
  const at::Tensor norms = at::zeros({size / kBlock}, pieces.front().options());
  for (size_t i = 0; const FlatPartition::Piece& piece : partition.own({.end = size})) {
    norms.narrow(0, piece.flat.begin / kBlock, piece.flat.size() / kBlock)
        .copy_(norms_of_32(norms_of_32(pieces[i++])));
  }
  // The other ranks add zeros to a block's norm, so the sum is exact.
  if (partition.is_split()) {
    device::outside_graph([peers = peers, norms] {
      peers.start(Peers::Collective::all_reduce, norms);
      peers.wait();
    });
  }
  return norms.narrow(0, 0, blocks);
}

at::Tensor Share::squares(const at::Tensor& flat) const {
  at::Tensor sum = at::zeros({}, flat.options());
  aten::add_squares(blocks == 0 ? flat : block_norms(in_flat(flat), flat.numel()), sum);
  return sum;
}

void Share::gather(const at::Tensor& flat, Range range) const {
  if (partition.is_split()) run_on_slices(*this, Peers::Collective::all_gather, flat, range);
}

void Share::start_gather(const at::Tensor& flat) const {
  if (partition.is_split()) {
    start_on_slices(*this, Peers::Collective::all_gather, flat, {.end = flat.numel()});
  }
}

void Share::sum_for_owners(const at::Tensor& flat, Range range) const {
  if (peers.size == 1) return;
  run_on_slices(*this,
                partition.is_split() ? Peers::Collective::reduce_scatter : Peers::Collective::all_reduce,
                flat, range);
}

void in_whole_blocks(const at::Tensor& target, const at::Tensor& source,
                     const std::function<void(const at::Tensor&, const at::Tensor&)>& work) {
  if (!target.is_cpu() || at::get_num_threads() == 1) return work(target, source);
  // Within this parallel region, ATen runs each call on one thread. It would divide a smaller call itself.
  constexpr int64_t kUndivided = 16 * Share::kBlock;
  cpu::in_parallel(ceil_div(target.numel(), kUndivided), at::get_num_threads(), [&](Range items, int64_t) {
    const Range part = Range{.begin = items.begin * kUndivided, .end = items.end * kUndivided}.within(
        {.end = target.numel()});
    work(part_of(target, part), part_of(source, part));
  });
}

}  // namespace dtrain::ops
