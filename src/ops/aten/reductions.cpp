#include "dtrain/ops/reductions.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace dtrain::ops::aten {
namespace {

/// Every GPU reduces a row this short within one block, so the result does not depend on the GPU's model.
constexpr int64_t kReducedRow = 256;

/// Cuts `flat` into rows of kReducedRow values, of which the last may be shorter, and returns their norms.
at::Tensor norms_of_rows(const at::Tensor& flat) {
  const int64_t whole = flat.numel() / kReducedRow * kReducedRow;
  std::vector<at::Tensor> parts;
  if (whole > 0) {
    parts.push_back(at::linalg_vector_norm(flat.narrow(0, 0, whole).view({-1, kReducedRow}), 2, 1));
  }
  if (whole < flat.numel()) {
    parts.push_back(at::linalg_vector_norm(flat.slice(0, whole), 2, 0, /*keepdim=*/true));
  }
  return parts.size() == 1 ? parts.front() : at::cat(parts);
}

}  // namespace

void add_squares(const at::Tensor& flat, const at::Tensor& sum) {
  if (flat.is_cpu()) {
    // BLAS takes sizes as `int`, so a very large tensor is summed in chunks.
    for (const at::Tensor& chunk : flat.split(int64_t{1} << 30)) sum.add_(at::dot(chunk, chunk));
    return;
  }
  at::Tensor norms = flat;
  while (norms.numel() > kReducedRow) norms = norms_of_rows(norms);
  sum.add_(norms.square().sum());
}

void add_fixed_point(const at::Tensor& values, int64_t bits, const at::Tensor& total,
                     const at::Tensor& peak) {
  // In chunks, the temporary tensors stay small beside a large model.
  const int64_t chunk = int64_t{1} << (values.is_cpu() ? 18 : 25);
  for (int64_t first = 0; first < values.numel(); first += chunk) {
    const at::Tensor part = values.slice(0, first, first + chunk);
    peak.copy_(at::maximum(peak, part.abs().max()));
    total.slice(0, first, first + chunk).add_(part.mul_(std::exp2(bits)).round_().to(at::kLong));
    part.zero_();
  }
}

}  // namespace dtrain::ops::aten
