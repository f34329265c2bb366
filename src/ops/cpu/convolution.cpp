// Convolution as a matrix multiply (im2col): each row is the patch of pixels under the filter. Only one block
// of patches is in memory at a time.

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
  [[nodiscard]] int64_t count() const { return images * down() * across(); }
  [[nodiscard]] bool are_pixels() const { return side == 1 && stride == 1 && row() == channels; }

  /// Returns how many threads take patches of their own. Each of those reads the whole weight, so with too
  /// few patches the result is 1, and the threads divide each matrix multiply instead.
  [[nodiscard]] int64_t threads(int64_t outputs) const {
    constexpr int64_t kFewestPatches = 128;
    const int64_t all = threads_for(count() * row() * outputs / 8);
    return count() < all * kFewestPatches ? 1 : all;
  }

  /// Returns the offset in the batch of the row of pixels that the patches of one line are centred on.
  [[nodiscard]] int64_t start_of(int64_t line) const {
    return ((line / down() * height) + (line % down() * stride)) * width * channels;
  }

  /// Calls `action` on each block of the patches in `own`, with a buffer to hold them. Pixels need no buffer.
  void for_blocks(Range own, const std::function<void(Range, float* buffer)>& action) const {
    if (are_pixels()) return action(own, nullptr);
    // Each block reads the whole weight, so blocks are larger where the weight is too large for the L2 cache.
    constexpr int64_t kLongRow = 256;
    const int64_t size = ceil_div(own.size(), ceil_div(own.size(), row() < kLongRow ? 252 : 504));
    const at::Tensor buffer = at::empty({size, row()}, at::kFloat);
    if (row() > values()) buffer.zero_();
    for (int64_t first = own.begin; first < own.end; first += size) {
      action({.begin = first, .end = std::min(first + size, own.end)}, floats(buffer));
    }
  }

  /// One row of the filter in `count` adjacent patches. `place` is its offset in a block of patches, `inside`
  /// the part of it that lies within the image, and `pixel` the offset of that part in the batch.
  struct Run {
    int64_t count, place;
    Range inside;
    int64_t pixel;
  };

  /// Calls `action` on the runs of a block. A patch that crosses the image's left or right edge is alone.
  template <class Action>
  void for_runs(Range block, Action action) const {
    for (int64_t i = block.begin, count = 0; i < block.end; i += count) {
      const int64_t line = i / across();
      const int64_t top = (line % down() * stride) - (side / 2);
      const int64_t left = (i % across() * stride) - (side / 2);
      const Range inside{.begin = std::max<int64_t>(-left, 0) * channels,
                         .end = std::min(side, width - left) * channels};
      count =
          inside.size() < side * channels ? 1 : std::min(((width - left - side) / stride) + 1, block.end - i);
      const int64_t corner = ((((line / down() * height) + top) * width) + left) * channels;
      for (int64_t y = 0; y < side; ++y) {
        action(Run{.count = count,
                   .place = ((i - block.begin) * row()) + (y * side * channels),
                   .inside = top + y >= 0 && top + y < height ? inside : Range{},
                   .pixel = corner + (y * width * channels) + inside.begin});
      }
    }
  }

  [[nodiscard]] const float* gather(Range block, const float* x, float* buffer) const {
    if (are_pixels()) return x + (block.begin * channels);
    in_parallel(block.size(), threads_for(block.size() * row()), [&](Range own, int64_t) {
      for_runs(own.moved_by(block.begin), [&](const Run& run) {
        float* first = buffer + (own.begin * row()) + run.place;
        for (int64_t i = 0; i < run.count && run.inside.size() < side * channels; ++i) {
          std::fill_n(first + (i * row()), side * channels, 0);
        }
        if (run.inside.size() == 0) return;
        kernel_set().copy_rows({.count = run.count, .width = run.inside.size()},
                               {x + run.pixel, stride * channels}, {first + run.inside.begin, row()});
      });
    });
    return buffer;
  }

  /// Adds the patches to those of their pixels that lie in the part `own` of the batch.
  void scatter(Range block, const float* buffer, Range own, float* dx) const {
    for_runs(block, [&](const Run& run) {
      if (run.inside.size() == 0 || run.pixel < own.begin || run.pixel >= own.end) return;
      for (int64_t i = 0; i < run.count; ++i) {
        kernel_set().add(run.inside.size(), buffer + run.place + run.inside.begin + (i * row()),
                         dx + run.pixel + (i * stride * channels));
      }
    });
  }

  /// Reshapes the weight into a matrix of [outputs, row()], padded with zeros.
  [[nodiscard]] at::Tensor matrix_of(const at::Tensor& weight) const {
    const at::Tensor matrix = weight.permute({0, 2, 3, 1}).flatten(1).contiguous();
    return row() == values() ? matrix : at::constant_pad_nd(matrix, {0, row() - values()});
  }

  int64_t images, channels, height, width, side, stride;
};

/// Each thread owns some rows of pixels, and computes every patch that covers one of them.
at::Tensor gradient_of_input(const Patches& patches, const at::Tensor& weight, const at::Tensor& grad) {
  const int64_t outputs = weight.size(0);
  const at::Tensor matrix = patches.matrix_of(weight);
  const at::Tensor dx = at::empty({patches.images, patches.channels, patches.height, patches.width},
                                  grad.options(), kChannelsLast);
  const auto compute = [&](Range block, float* out) {
    multiply({.m = block.size(),
              .n = patches.row(),
              .k = outputs,
              .a = {floats(grad) + (block.begin * outputs), outputs},
              .b = {floats(matrix), patches.row()},
              .c = {out, patches.row()}});
  };
  if (patches.are_pixels()) {
    compute({.end = patches.count()}, floats(dx));
    return dx;
  }
  const int64_t lines = patches.images * patches.down();
  const int64_t reach = patches.side / 2;
  in_parallel(lines, patches.threads(outputs), [&](Range own, int64_t) {
    const Range pixels{.begin = patches.start_of(own.begin), .end = patches.start_of(own.end)};
    const int64_t first = own.begin - std::min(reach / patches.stride, own.begin % patches.down());
    const int64_t end =
        std::min(own.end + ceil_div(reach, patches.stride), round_up(own.end, patches.down()));
    std::fill_n(floats(dx) + pixels.begin, pixels.size(), 0);
    patches.for_blocks({.begin = first * patches.across(), .end = end * patches.across()},
                       [&](Range block, float* buffer) {
                         compute(block, buffer);
                         patches.scatter(block, buffer, pixels, floats(dx));
                       });
  });
  return dx;
}

/// Threads divide the patches of a small weight, and each has a sum of its own. For a large weight, they
/// divide each matrix multiply.
at::Tensor gradient_of_weight(const Patches& patches, const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& grad) {
  const int64_t outputs = grad.size(1);
  constexpr int64_t kWeightsForAThread = 1 << 15;
  const int64_t threads = patches.threads(outputs);
  const WeightGradient dweight(weight);
  const at::Tensor total = dweight.memory.permute({0, 2, 3, 1}).view({outputs, -1});
  if (!dweight.in_place) total.zero_();
  std::vector<at::Tensor> sums(weight.numel() >= threads * kWeightsForAThread ? 1 : threads);
  in_parallel(patches.count(), std::ssize(sums), [&](Range own, int64_t part) {
    const bool is_direct = part == 0 && patches.row() == patches.values();
    if (!is_direct) sums[part] = at::zeros({outputs, patches.row()}, at::kFloat);
    patches.for_blocks(own, [&](Range block, float* buffer) {
      multiply({.m = outputs,
                .n = patches.row(),
                .k = block.size(),
                .a = {floats(grad) + (block.begin * outputs), 1, outputs},
                .b = {patches.gather(block, floats(x), buffer), patches.row()},
                .c = {floats(is_direct ? total : sums[part]), patches.row()},
                .accumulate = true});
    });
  });
  for (const at::Tensor& sum : sums) {
    if (sum.defined()) total.add_(sum.narrow(1, 0, patches.values()));
  }
  return dweight.for_autograd();
}

/// Convolution by im2col. The weight is channels-last, which makes each filter one row of a matrix.
struct Im2colConvolution : torch::autograd::Function<Im2colConvolution> {
  static at::Tensor forward(Context* context, const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
    context->save_for_backward({x, weight});
    context->saved_data["stride"] = stride;
    const Patches patches(x, weight.size(2), stride);
    const int64_t outputs = weight.size(0);
    const at::Tensor y =
        at::empty({x.size(0), outputs, patches.down(), patches.across()}, x.options(), kChannelsLast);
    in_parallel(patches.count(), patches.are_pixels() ? 1 : patches.threads(outputs),
                [&](Range own, int64_t) {
                  patches.for_blocks(own, [&](Range block, float* buffer) {
                    multiply({.m = block.size(),
                              .n = outputs,
                              .k = patches.values(),
                              .a = {patches.gather(block, floats(x), buffer), patches.row()},
                              .b = {floats(weight), 1, patches.values()},
                              .c = {floats(y) + (block.begin * outputs), outputs}});
                  });
                });
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const Gradients saved = context->get_saved_variables();
    const at::Tensor& weight = saved[1];
    const Patches patches(saved[0], weight.size(2), context->saved_data["stride"].toInt());
    const at::Tensor grad = grad_outputs[0].contiguous(kChannelsLast);
    return {context->needs_input_grad(0) ? gradient_of_input(patches, weight, grad) : at::Tensor(),
            context->needs_input_grad(1) ? gradient_of_weight(patches, saved[0], weight, grad) : at::Tensor(),
            {}};
  }
};

/// oneDNN needs no copies of the patches, which a few outputs, or a last tile that is not full, do not repay.
bool prefers_onednn(const at::Tensor& weight) {
  constexpr int64_t kLongPatch = 1024;
  const int64_t outputs = weight.size(0);
  return weight.size(2) > 1 &&
         (outputs % kFusedWidth != 0 || (outputs == kFusedWidth && weight.numel() / outputs > kLongPatch));
}

}  // namespace

std::optional<at::Tensor> convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  if (matmul_dtype(x) != at::kFloat || !kernels_support(x) || !kernels_support(weight) ||
      x.size(1) != weight.size(1)) {
    return std::nullopt;
  }
  const bool by_winograd = stride == 1 && prefers_winograd(x, weight);
  if (!by_winograd && prefers_onednn(weight)) return std::nullopt;
  const at::Tensor images = x.contiguous(kChannelsLast);
  const at::Tensor filters = weight.contiguous(kChannelsLast);
  if (by_winograd) return winograd(images, filters);
  return Im2colConvolution::apply(images, filters, stride);
}

}  // namespace dtrain::ops::cpu
