
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

using kernels::kPlanes;

/// Transforming the filters, or reading them again, pays off only for at least this many tiles.
constexpr int64_t kFewestTiles = 24;
constexpr int64_t kFiltersInCache = int64_t{64} * 64;

/// Owns the memory for the kPlanes matrices of a Winograd transform.
class Planes {
 public:
  // An extra cache line after each plane keeps the planes, which are used together, in different cache sets.
  Planes(int64_t rows, int64_t columns)
      : values_(at::empty({kPlanes, (rows * columns) + kernels::kWidthMultiple}, at::kFloat)),
        row_(columns) {}

  [[nodiscard]] const at::Tensor& values() const { return values_; }
  [[nodiscard]] kernels::PlanesView from_row(int64_t first = 0) const {
    return {.values = floats(values_) + (first * row_), .row = row_, .plane = values_.size(1)};
  }

 private:
  at::Tensor values_;
  int64_t row_;
};

float* plane(const kernels::PlanesView& planes, int64_t index) {
  return planes.values + (index * planes.plane);
}

int64_t tiles_of(const at::Tensor& x) {
  return x.size(0) * ceil_div(x.size(2), kernels::kTileSide) * ceil_div(x.size(3), kernels::kTileSide);
}

/// Divides the tiles of `x` among `parts` threads, and each thread's into blocks that stay in cache through
/// all stages. `action` gets each block twice: with planes for the input channels, and for the outputs.
void for_blocks(
    const at::Tensor& x, int64_t outputs, int64_t parts,
    const std::function<void(const kernels::Tiles&, const kernels::Tiles&, int64_t part)>& action) {
  // Each block reads all the filters, so blocks must be larger when the filters do not stay in cache.
  const int64_t most = x.size(1) * outputs <= kFiltersInCache ? kFewestTiles : 4 * kFewestTiles;
  in_parallel(tiles_of(x), parts, [&](Range own, int64_t part) {
    const int64_t size = ceil_div(own.size(), ceil_div(own.size(), most));
    const Planes before(size, x.size(1));
    const Planes after(size, outputs);
    for (int64_t first = own.begin; first < own.end; first += size) {
      const auto tiles = [&](const kernels::PlanesView& planes) {
        return kernels::Tiles{.height = x.size(2),
                              .width = x.size(3),
                              .channels = planes.row,
                              .first = first,
                              .count = std::min(size, own.end - first),
                              .planes = planes};
      };
      action(tiles(before.from_row()), tiles(after.from_row()), part);
    }
  });
}

/// Returns how many threads take tiles of their own. Each of those reads all the filters, so if large filters
/// have too few tiles the result is 1, and the threads divide each stage of a block instead.
int64_t threads_for_tiles(const at::Tensor& x, int64_t outputs) {
  const int64_t threads = std::min(threads_for(x.numel() * outputs / 4), tiles_of(x));
  return x.size(1) * outputs > kFiltersInCache && tiles_of(x) < threads * 4 * kFewestTiles ? 1 : threads;
}

template <class Pixels>
void transform(void (*kernel)(kernels::Tiles, Pixels*), const kernels::Tiles& tiles, float* pixels) {
  in_parallel(tiles.count, threads_for(tiles.count * tiles.channels * kPlanes * 4), [&](Range own, int64_t) {
    kernels::Tiles part = tiles;
    part.first += own.begin;
    part.count = own.size();
    part.planes.values += own.begin * tiles.planes.row;
    kernel(part, pixels);
  });
}

/// Runs the matrix multiply of each plane of a block.
template <class MatmulOf>
void multiply_planes(const kernels::Tiles& in, const kernels::Tiles& out, MatmulOf matmul_of) {
  in_parallel(kPlanes, threads_for(in.count * in.channels * out.channels * 4), [&](Range own, int64_t) {
    for (int64_t i = own.begin; i < own.end; ++i) kernel_set().multiply(matmul_of(i));
  });
}

/// Convolves `x` with the filters at `taps`. `shape` has a row per input channel, and a column per output.
at::Tensor convolve(const at::Tensor& x, const float* taps, const kernels::Filters& shape) {
  const Planes filters(shape.rows, shape.columns);
  in_parallel(shape.rows, threads_for(filters.values().numel()), [&](Range rows, int64_t) {
    kernels::Filters part = shape;
    part.rows = rows.size();
    part.planes = filters.from_row(rows.begin);
    kernel_set().filters_in(part, taps + (rows.begin * shape.row));
  });
  const at::Tensor y =
      at::empty({x.size(0), shape.columns, x.size(2), x.size(3)}, x.options(), kChannelsLast);
  const kernels::PlanesView planes = filters.from_row();
  for_blocks(x, shape.columns, threads_for_tiles(x, shape.columns),
             [&](const kernels::Tiles& in, const kernels::Tiles& out, int64_t) {
               transform(kernel_set().tiles_in, in, floats(x));
               multiply_planes(in, out, [&](int64_t i) {
                 return kernels::Matmul{.m = in.count,
                                        .n = out.channels,
                                        .k = in.channels,
                                        .a = {plane(in.planes, i), in.channels, 1},
                                        .b = {plane(planes, i), out.channels},
                                        .c = {plane(out.planes, i), out.channels}};
               });
               transform(kernel_set().tiles_out, out, floats(y));
             });
  return y;
}

at::Tensor filter_gradient(const at::Tensor& x, const at::Tensor& grad) {
  const int64_t inputs = x.size(1);
  const int64_t outputs = grad.size(1);
  std::vector<std::unique_ptr<Planes>> sums(threads_for_tiles(x, outputs));
  for_blocks(x, outputs, std::ssize(sums),
             [&](const kernels::Tiles& in, const kernels::Tiles& out, int64_t part) {
               const bool begun = sums[part] != nullptr;
               if (!begun) sums[part] = std::make_unique<Planes>(outputs, inputs);
               const kernels::PlanesView sum = sums[part]->from_row();
               transform(kernel_set().tiles_in, in, floats(x));
               transform(kernel_set().tiles_out_backward, out, floats(grad));
               multiply_planes(in, out, [&](int64_t i) {
                 return kernels::Matmul{.m = outputs,
                                        .n = inputs,
                                        .k = in.count,
                                        .a = {plane(out.planes, i), 1, outputs},
                                        .b = {plane(in.planes, i), inputs},
                                        .c = {plane(sum, i), inputs},
                                        .accumulate = begun};
               });
             });
  const at::Tensor gradient = at::empty({outputs, inputs, 3, 3}, x.options(), kChannelsLast);
  for (const std::unique_ptr<Planes>& more : std::span(sums).subspan(1)) {
    sums.front()->values().add_(more->values());
  }
  in_parallel(outputs, threads_for(outputs * inputs * kPlanes), [&](Range rows, int64_t) {
    kernel_set().filters_in_backward({.rows = rows.size(),
                                      .columns = inputs,
                                      .row = 9 * inputs,
                                      .tap = inputs,
                                      .planes = sums.front()->from_row(rows.begin)},
                                     floats(gradient) + (rows.begin * 9 * inputs));
  });
  return gradient;
}

/// A 3×3 convolution with stride 1. The weight's memory is laid out as [outputs, 3, 3, inputs].
struct Winograd : torch::autograd::Function<Winograd> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight) {
    const int64_t outputs = weight.size(0);
    const int64_t inputs = weight.size(1);
    const at::Tensor by_tap = transposed(weight.permute({0, 2, 3, 1}).flatten(1));
    context->save_for_backward({x, weight});
    return convolve(x, floats(by_tap),
                    {.rows = inputs, .columns = outputs, .row = outputs, .tap = inputs * outputs});
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& weight = saved[1];
    const at::Tensor grad = grad_outputs[0].contiguous(kChannelsLast);
    const int64_t inputs = weight.size(1);
    // The input's gradient is also a convolution, with each 3×3 filter flipped.
    const kernels::Filters flipped{
        .rows = weight.size(0), .columns = inputs, .row = 9 * inputs, .tap = -inputs};
    return {
        context->needs_input_grad(0) ? convolve(grad, floats(weight) + (8 * inputs), flipped) : at::Tensor(),
        context->needs_input_grad(1) ? filter_gradient(saved[0], grad) : at::Tensor()};
  }
};

}  // namespace

// Winograd pays off only with enough tiles to repay the filters' transform, and images that fill their tiles.
bool prefers_winograd(const at::Tensor& x, const at::Tensor& weight) {
  constexpr int64_t kFewestPixels = 36;
  return weight.size(2) == 3 && weight.size(0) % kFusedWidth == 0 && weight.size(1) % kFusedWidth == 0 &&
         x.size(2) * x.size(3) >= kFewestPixels && tiles_of(x) >= kFewestTiles;
}

at::Tensor winograd(const at::Tensor& x, const at::Tensor& weight) { return Winograd::apply(x, weight); }

}  // namespace dtrain::ops::cpu
