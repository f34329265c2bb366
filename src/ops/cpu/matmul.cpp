// Chooses how each matrix multiply runs, and divides it among the threads.
#include <sys/mman.h>

#include "dtrain/device/instruction_set.hpp"
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

using kernels::Matmul;

/// Whether LibTorch's BLAS is the faster: for a large weight, if the BLAS is tuned for this CPU.
bool prefers_blas(const Matmul& p) {
  constexpr int64_t kLargeWeight = 1 << 18;
  constexpr int64_t kNarrow = 256;
  const int64_t weight = p.n * (p.a.column_stride == 1 ? p.k : p.m);
  return !device::has_slow_blas() && weight > kLargeWeight && std::min(p.n, p.k) >= kNarrow;
}

/// Whether packing is needed, or is repaid by enough rows and by matrices that overflow the L2 cache.
bool prefers_packing(const Matmul& p) {
  constexpr int64_t kFewRows = 72;
  constexpr int64_t kCached = 1 << 16;
  if (p.b.column_stride != 1 || p.n % kernels::kWidthMultiple != 0) return true;
  return p.m >= kFewRows && (p.m * p.k) + (p.k * p.n) + (p.m * p.n) > kCached;
}

/// A thread's memory for packing. On one huge page, a block spreads evenly over the sets of the L2 cache.
struct alignas(2 << 20) PackingMemory {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): writing to the page first would make it a small
  // one.
  PackingMemory() { madvise(this, sizeof(*this), MADV_HUGEPAGE); }

  std::array<float, kernels::kPackedBlock + kernels::kPackedBand> values;
};

void multiply_on_this_thread(const Matmul& p) {
  if (!prefers_packing(p)) return kernel_set().multiply(p);
  static thread_local const auto memory = std::make_unique<PackingMemory>();
  kernel_set().multiply_packed(p, memory->values.data());
}

Matmul part_of(const Matmul& whole, Range rows, Range columns) {
  Matmul part = whole;
  part.m = rows.size();
  part.n = columns.size();
  part.a.values += rows.begin * whole.a.row_stride;
  part.b.values += columns.begin * whole.b.column_stride;
  part.c.values += (rows.begin * whole.c.row_stride) + columns.begin;
  if (whole.bias != nullptr) part.bias += columns.begin;
  return part;
}

/// Returns into how many parts `threads` threads should cut the columns, so that each reads the least.
int64_t column_parts(const Matmul& p, int64_t threads) {
  // A thread packs its part of `b`, but only reads its rows of `a`, unless that is transposed.
  const int64_t column_cost = p.a.column_stride == 1 ? 2 : 1;
  const auto cost = [&](int64_t parts) {
    return ceil_div(p.m, threads / parts) + (column_cost * ceil_div(p.n, parts));
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min(threads, p.n / kernels::kWidthMultiple); ++parts) {
    if (threads % parts == 0 && cost(parts) < cost(best)) best = parts;
  }
  return best;
}

at::Tensor tensor_of(const kernels::StridedMatrix& matrix, int64_t rows, int64_t columns) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a tensor cannot be marked as read-only.
  return at::from_blob(const_cast<float*>(matrix.values), {rows, columns},
                       {matrix.row_stride, matrix.column_stride});
}

}  // namespace

void multiply_by_libtorch(const Matmul& p, at::ScalarType type) {
  const at::AutoDispatchBelowAutograd no_autograd;
  const at::Tensor a = tensor_of(p.a, p.m, p.k).to(type);
  const at::Tensor b = tensor_of(p.b, p.k, p.n).to(type);
  at::Tensor c = tensor_of({.values = p.c.values, .row_stride = p.c.row_stride}, p.m, p.n);
  const at::Tensor bias = p.bias == nullptr ? at::Tensor() : tensor_of({.values = p.bias}, 1, p.n);
  const at::Tensor& start = p.accumulate ? c : bias;
  if (type == at::kFloat) {
    at::addmm_out(c, start.defined() ? start : c, a, b, /*beta=*/start.defined() ? 1 : 0);
  } else if (start.defined()) {
    at::add_out(c, start, a.mm(b));
  } else {
    c.copy_(a.mm(b));
  }
  if (p.relu) c.relu_();
}

void multiply(const Matmul& whole) {
  if (prefers_blas(whole)) return multiply_by_libtorch(whole, at::kFloat);
  const int64_t threads = threads_for(whole.m * whole.n * whole.k / 8);
  if (threads == 1) return multiply_on_this_thread(whole);
  const int64_t across = column_parts(whole, threads);
  in_parallel(threads, threads, [&](Range, int64_t part) {
    const Range rows = split_range(whole.m, part / across, threads / across);
    const Range columns = in_whole_vectors(whole.n, part % across, across);
    if (rows.size() > 0) multiply_on_this_thread(part_of(whole, rows, columns));
  });
}

bool add_transposed_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  for (const at::Tensor& matrix : {sum, a, b}) {
    if (!kernels_support(matrix) || !matrix.is_contiguous()) return false;
  }
  multiply({.m = a.size(1),
            .n = b.size(1),
            .k = a.size(0),
            .a = {floats(a), 1, a.size(1)},
            .b = {floats(b), b.size(1)},
            .c = {floats(sum), b.size(1)},
            .accumulate = true});
  return true;
}

at::Tensor transposed(const at::Tensor& matrix) {
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  const at::Tensor out = at::empty({columns, rows}, matrix.options());
  for_vector_ranges(columns, threads_for(matrix.numel()), [&](Range own) {
    kernel_set().transpose({.count = rows, .width = own.size()}, {floats(matrix) + own.begin, columns},
                           {floats(out) + (own.begin * rows), rows});
  });
  return out;
}

at::Tensor column_sums(kernels::Rows shape, kernels::ConstMatrix matrix) {
  const at::Tensor sums = at::empty({shape.width}, at::kFloat);
  for_vector_ranges(shape.width, threads_for(shape.count * shape.width), [&](Range own) {
    kernel_set().sum_rows({.count = shape.count, .width = own.size()},
                          {matrix.values + own.begin, matrix.row_stride}, floats(sums) + own.begin);
  });
  return sums;
}

}  // namespace dtrain::ops::cpu
