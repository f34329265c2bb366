#include <ATen/ATen.h>

#include "cpu/operations.hpp"

namespace dtrain::ops {

Packing Packing::of(const at::Tensor& lengths, int64_t length) {
  if (!cpu::takes_packed_rows(lengths.device())) return {};
  const at::Tensor real = lengths.clamp(1, length);
  return {.offsets = at::constant_pad_nd(real.cumsum(0), {1, 0}),
          .rows = (at::arange(length) < real.unsqueeze(1)).flatten().nonzero().flatten(),
          .length = length};
}

at::Tensor Packing::pack(const at::Tensor& padded) const {
  if (!is_packed()) return padded;
  const at::Tensor all = padded.flatten(0, 1);
  if (rows.numel() == all.size(0)) return all.unsqueeze(0);
  return all.dim() == 2 ? ops::embedding(all, rows.unsqueeze(0)) : all.index_select(0, rows).unsqueeze(0);
}

at::Tensor Packing::unpack(const at::Tensor& packed) const {
  if (!is_packed()) return packed;
  const int64_t batch = offsets.numel() - 1;
  at::Tensor all = packed.squeeze(0);
  if (rows.numel() < batch * length) {
    all = all.new_zeros({batch * length, all.size(1)}).index_copy_(0, rows, all);
  }
  return all.unflatten(0, {batch, length});
}

}  // namespace dtrain::ops
