// Convolution as a matrix multiply (im2col): each row is the patch of pixels under the filter. Only one block
// of patches is in memory at a time.
#include <ATen/Parallel.h>

#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// The patches of a channels-last batch, one for each pixel of the output.
struct Patches {
  Patches(const at::Tensor& x, int64_t filter_side, int64_t filter_stride)
      : images(x.size(0)),
        channels(x.size(1)),
        height(x.size(2)),
        width(x.size(3)),
        side(filter_side),
        stride(filter_stride) {}

  [[nodiscard]] int64_t down() const { return ceil_div(height, stride); }
  [[nodiscard]] int64_t across() const { return ceil_div(width, stride); }
  [[nodiscard]] int64_t values() const { return side * side * channels; }
  [[nodiscard]] int64_t row() const { return round_up(values(), kernels::kWidthMultiple); }
  [[nodiscard]] bool are_pixels() const { return side == 1 && stride == 1 && row() == channels; }
  [[nodiscard]] int64_t threads(int64_t outputs) const {
    return std::min(threads_for(images * down() * across() * row() * outputs / 8), images);
  }

  /// Gives each thread whole images, and calls `action` on each block of patches with a buffer to hold them.
  void for_blocks(int64_t outputs,
                  const std::function<void(Range, float* buffer, int64_t part)>& action) const {
    // A block of copied patches must fit the L2 cache. Both sizes are multiples of the matmul's tile height.
    constexpr int64_t kCopied = 252;
    constexpr int64_t kInPlace = 8 * kCopied;
    const int64_t most = are_pixels() ? kInPlace : kCopied;
    in_parallel(images, threads(outputs), [&](Range own, int64_t part) {
      const int64_t end = own.end * down() * across();
      const at::Tensor buffer = are_pixels() ? at::Tensor() : at::empty({most, row()}, at::kFloat);
      if (row() > values()) buffer.zero_();
      for (int64_t first = own.begin * down() * across(); first < end; first += most) {
        action({.begin = first, .end = std::min(first + most, end)}, floats(buffer), part);
      }
    });
  }

  /// Calls `action` for each filter row of each patch, with the row's offset in the block, the part of the
  /// row that lies inside the image, and that part's offset in the batch.
  template <class Action>
  void for_rows(Range block, Action action) const {
    for (int64_t i = block.begin; i < block.end; ++i) {
      const int64_t line = i / across();
      const int64_t top = (line % down() * stride) - (side / 2);
      const int64_t left = (i % across() * stride) - (side / 2);
      const Range inside{.begin = std::max<int64_t>(-left, 0) * channels,
                         .end = std::min(side, width - left) * channels};
      const int64_t corner = ((((line / down() * height) + top) * width) + left) * channels;
      for (int64_t y = 0; y < side; ++y) {
        action(((i - block.begin) * row()) + (y * side * channels),
               top + y >= 0 && top + y < height ? inside : Range{},
               corner + (y * width * channels) + inside.begin);
      }
    }
  }

  [[nodiscard]] const float* gather(Range block, const float* x, float* buffer) const {
    if (are_pixels()) return x + (block.begin * channels);
    for_rows(block, [&](int64_t place, Range inside, int64_t pixel) {
      if (inside.size() < side * channels) std::fill_n(buffer + place, side * channels, 0);
      if (inside.size() > 0) std::copy_n(x + pixel, inside.size(), buffer + place + inside.begin);
    });
    return buffer;
  }

  void scatter(Range block, const float* buffer, float* dx) const {
    for_rows(block, [&](int64_t place, Range inside, int64_t pixel) {
      if (inside.size() > 0) kernel_set().add(inside.size(), buffer + place + inside.begin, dx + pixel);
    });
  }

  /// Reshapes the weight into a matrix of [outputs, row()], padded with zeros.
  [[nodiscard]] at::Tensor matrix_of(const at::Tensor& weight) const {
    const at::Tensor matrix = weight.permute({0, 2, 3, 1}).flatten(1).contiguous();
    return row() == values() ? matrix : at::constant_pad_nd(matrix, {0, row() - values()});
  }

  int64_t images, channels, height, width, side, stride;
};

at::Tensor gradient_of_input(const Patches& patches, const at::Tensor& weight, const at::Tensor& grad) {
  const int64_t outputs = weight.size(0);
  const at::Tensor matrix = patches.matrix_of(weight);
  const at::Tensor dx = at::empty({patches.images, patches.channels, patches.height, patches.width},
                                  grad.options(), kChannelsLast);
  if (!patches.are_pixels()) dx.zero_();
  patches.for_blocks(outputs, [&](Range block, float* buffer, int64_t) {
    kernel_set().multiply(
        {.m = block.size(),
         .n = patches.row(),
         .k = outputs,
         .a = {floats(grad) + (block.begin * outputs), outputs, 1},
         .b = {floats(matrix), patches.row()},
         .c = {patches.are_pixels() ? floats(dx) + (block.begin * patches.row()) : buffer, patches.row()}});
    if (!patches.are_pixels()) patches.scatter(block, buffer, floats(dx));
  });
  return dx;
}

at::Tensor gradient_of_weight(const Patches& patches, const at::Tensor& x, const at::Tensor& grad) {
  const int64_t outputs = grad.size(1);
  std::vector<at::Tensor> sums(patches.threads(outputs));
  patches.for_blocks(outputs, [&](Range block, float* buffer, int64_t part) {
    const bool begun = sums[part].defined();
    if (!begun) sums[part] = at::empty({outputs, patches.row()}, at::kFloat);
    kernel_set().multiply({.m = outputs,
                           .n = patches.row(),
                           .k = block.size(),
                           .a = {floats(grad) + (block.begin * outputs), 1, outputs},
                           .b = {patches.gather(block, floats(x), buffer), patches.row()},
                           .c = {floats(sums[part]), patches.row()},
                           .accumulate = begun});
  });
  for (const at::Tensor& more : std::span(sums).subspan(1)) sums.front().add_(more);
  return sums.front()
      .narrow(1, 0, patches.values())
      .unflatten(1, {patches.side, patches.side, -1})
      .permute({0, 3, 1, 2});
}

at::Tensor im2col_forward(const Patches& patches, const at::Tensor& x, const at::Tensor& weight) {
  const int64_t outputs = weight.size(0);
  const at::Tensor by_value = transposed(patches.matrix_of(weight));
  const at::Tensor y =
      at::empty({x.size(0), outputs, patches.down(), patches.across()}, x.options(), kChannelsLast);
  patches.for_blocks(outputs, [&](Range block, float* buffer, int64_t) {
    kernel_set().multiply({.m = block.size(),
                           .n = outputs,
                           .k = patches.values(),
                           .a = {patches.gather(block, floats(x), buffer), patches.row(), 1},
                           .b = {floats(by_value), outputs},
                           .c = {floats(y) + (block.begin * outputs), outputs}});
  });
  return y;
}

at::Tensor aten_gradient_of_input(const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                                  const at::Tensor& grad) {
  return std::get<0>(at::convolution_backward(grad, x, weight, std::nullopt, stride, weight.size(2) / 2, 1,
                                              /*transposed=*/false, 0, 1, {true, false, false}));
}

/// Convolution by im2col. Unless `all_passes`, only the weight's gradient uses it, and ATen does the rest.
struct Im2colConvolution : torch::autograd::Function<Im2colConvolution> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                            bool all_passes) {
    context->save_for_backward({x, weight});
    context->saved_data["stride"] = stride;
    context->saved_data["all_passes"] = all_passes;
    return all_passes ? im2col_forward(Patches(x, weight.size(2), stride), x, weight)
                      : aten::convolution(x, weight, stride);
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& weight = saved[1];
    const Patches patches(x, weight.size(2), context->saved_data["stride"].toInt());
    const at::Tensor grad = grad_outputs[0].contiguous(kChannelsLast);
    at::Tensor dx;
    if (context->needs_input_grad(0)) {
      dx = context->saved_data["all_passes"].toBool()
               ? gradient_of_input(patches, weight, grad)
               : aten_gradient_of_input(x, weight, patches.stride, grad);
    }
    return {dx, context->needs_input_grad(1) ? gradient_of_weight(patches, x, grad) : at::Tensor(), {}, {}};
  }
};

/// Whether im2col beats ATen in every pass. oneDNN wins on large matrix multiplies, but ATen does not use it
/// for small batches of 1×1 filters, and with few outputs it spends most of its time setting up each shape.
bool prefers_im2col(const at::Tensor& x, const at::Tensor& weight) {
  return weight.size(2) == 1 ? x.size(0) < 16 : weight.size(0) <= 32;
}

/// im2col beats oneDNN for the weight's gradient if each thread has enough patches to repay its partial sum.
bool weight_prefers_im2col(const Patches& patches) {
  constexpr int64_t kFewestPatches = 512;
  return patches.images * patches.down() * patches.across() >= kFewestPatches * at::get_num_threads();
}

}  // namespace

std::optional<at::Tensor> convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  if (!multiplies_in_fp32(x) || !kernels_support(x) || !kernels_support(weight, weight.size(0)) ||
      x.size(1) != weight.size(1)) {
    return std::nullopt;
  }
  if (stride == 1 && prefers_winograd(x, weight)) {
    return winograd(x.contiguous(kChannelsLast), weight.contiguous(kChannelsLast));
  }
  const bool all_passes = prefers_im2col(x, weight);
  // The im2col code gives each thread whole images, so a batch smaller than the thread count goes to ATen.
  if (x.size(0) < at::get_num_threads() ||
      !(all_passes || weight_prefers_im2col(Patches(x, weight.size(2), stride)))) {
    return std::nullopt;
  }
  return Im2colConvolution::apply(x.contiguous(kChannelsLast), weight, stride, all_passes);
}

}  // namespace dtrain::ops::cpu
