#include "dtrain/images/resize.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "resize_kernel.hpp"

namespace dtrain::images {
namespace {

/// Builds the filter that resizes `from` pixels to `to`, for the output pixels `kept`. Returns the range of
/// input pixels that the filter reads. The filter's starts are relative to that range.
Range plan_axis(int64_t from, int64_t to, Range kept, Resizer::Filter& filter) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  // The filter is a triangle, which widens when the image shrinks so that no input pixel is skipped.
  const double radius = std::max(scale, 1.0);
  const auto middle = [&](int64_t pixel) { return ((static_cast<double>(pixel) + 0.5) * scale) - 0.5; };
  const auto run = [&](int64_t pixel) {
    return Range{.begin = std::max<int64_t>(static_cast<int64_t>(std::floor(middle(pixel) - radius)) + 1, 0),
                 .end = std::min(static_cast<int64_t>(std::ceil(middle(pixel) + radius)), from)};
  };
  const Range read{.begin = run(kept.begin).begin, .end = run(kept.end - 1).end};
  for (int64_t pixel = kept.begin; pixel < kept.end; ++pixel) {
    filter.taps = std::max(filter.taps, run(pixel).size());
  }
  filter.weights.resize(kept.size() * filter.taps);
  for (int64_t pixel = kept.begin; pixel < kept.end; ++pixel) {
    const Range old = run(pixel);
    const auto height = [&](int64_t i) { return radius - std::abs(static_cast<double>(i) - middle(pixel)); };
    double total = 0;
    for (int64_t i = old.begin; i < old.end; ++i) total += height(i);
    int16_t* weight = &filter.weights[(pixel - kept.begin) * filter.taps];
    double running = 0;
    for (int64_t i = old.begin, given = 0; i < old.end; ++i) {
      running += height(i);
      const int64_t due = static_cast<int64_t>((running / total * (2 << ResizeJob::kWeightBits)) + 1) / 2;
      *weight++ = static_cast<int16_t>(due - std::exchange(given, due));
    }
    filter.starts.push_back(old.begin - read.begin);
  }
  return read;
}

/// A filter in the memory layout that the kernels read.
class PackedFilter {
 public:
  explicit PackedFilter(const Resizer::Filter& filter)
      : count_(std::ssize(filter.starts)), pairs_(ceil_div(filter.taps, 2)), starts_(filter.starts) {
    constexpr int64_t kGroup = ResizeJob::kGroup;
    starts_.resize(round_up(count_, kGroup));
    weights_.resize(starts_.size() * pairs_ * 2);
    for (int64_t pixel = 0; pixel < count_; ++pixel) {
      int16_t* own = &weights_[((pixel / kGroup * pairs_ * kGroup) + (pixel % kGroup)) * 2];
      for (int64_t tap = 0; tap < filter.taps; ++tap) {
        own[(tap / 2 * kGroup * 2) + (tap % 2)] = filter.weights[(pixel * filter.taps) + tap];
      }
    }
  }

  [[nodiscard]] ResizeJob::Axis axis() const {
    return {.count = count_, .pairs = pairs_, .starts = starts_.data(), .weights = weights_.data()};
  }

 private:
  int64_t count_;
  int64_t pairs_;
  std::vector<int64_t> starts_;
  std::vector<int16_t> weights_;
};

/// Returns `ResizeJob::color_weights` for a row of `count` bytes, or none if the jitter changes nothing.
std::vector<int16_t> jitter_weights(const ColorJitter& jitter, int64_t count) {
  if (jitter == ColorJitter{}) return {};
  const auto matrix = jitter.matrix();
  const int64_t room = count + ResizeJob::kPadding;
  std::vector<int16_t> weights(((2 * ResizeJob::kReach) + 1) * room);
  for (int64_t to = 0; to < kChannels; ++to) {
    for (int64_t from = 0; from < kChannels; ++from) {
      const auto weight =
          static_cast<int16_t>(std::lround(std::ldexp(matrix.at(to).at(from), ResizeJob::kColorBits)));
      for (int64_t i = to; i < count; i += kChannels) {
        weights[((from - to + ResizeJob::kReach) * room) + i] = weight;
      }
    }
  }
  return weights;
}

}  // namespace

Size with_shorter_side(Size size, int64_t side) {
  const int64_t shorter = std::min(size.width, size.height);
  return {.width = size.width * side / shorter, .height = size.height * side / shorter};
}

Resizer::Resizer(Region from, Size scaled, Region window) {
  if (!window.is_inside(scaled)) throw Error("a window lies outside its resized image.");
  const Range x = plan_axis(from.size.width, scaled.width, {window.left, window.right()}, horizontal_);
  const Range y = plan_axis(from.size.height, scaled.height, {window.top, window.bottom()}, vertical_);
  input_region_ = {.left = from.left + x.begin, .top = from.top + y.begin, .size = {x.size(), y.size()}};
}

void Resizer::flip_horizontally() {
  std::ranges::reverse(horizontal_.starts);
  std::ranges::reverse(horizontal_.weights);
  for (auto run = horizontal_.weights.begin(); run != horizontal_.weights.end(); run += horizontal_.taps) {
    std::reverse(run, run + horizontal_.taps);
  }
}

Image Resizer::apply(ImageView pixels, InstructionSet instructions) const {
  Image result({.width = std::ssize(horizontal_.starts), .height = std::ssize(vertical_.starts)});
  apply(pixels, {}, result.row(0), result.view().stride, instructions);
  return result;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes there.
void Resizer::apply(ImageView pixels, const ColorJitter& jitter, uint8_t* out, int64_t stride,
                    InstructionSet instructions) const {
  if (pixels.size != input_region_.size) throw Error("a resizer was not given the pixels that it needs.");
  const int64_t count = std::ssize(horizontal_.starts) * kChannels;
  const PackedFilter across(horizontal_);
  const PackedFilter down(vertical_);
  const std::vector<int16_t> color_weights = jitter_weights(jitter, count);
  std::vector<int16_t> wide(((pixels.size.width + horizontal_.taps) * kChannels) + ResizeJob::kPadding);
  std::vector<uint8_t> narrow(ResizeJob::kReach + count + ResizeJob::kPadding);
  const ResizeKernel kernel = instructions == InstructionSet::best ? best_resize_kernel() : resize_portable;
  kernel({.in = pixels.pixels,
          .stride = pixels.stride,
          .width = pixels.size.width,
          .height = pixels.size.height,
          .horizontal = across.axis(),
          .vertical = down.axis(),
          .color_weights = color_weights.empty() ? nullptr : color_weights.data(),
          .wide = wide.data(),
          .narrow = &narrow[ResizeJob::kReach],
          .out = out,
          .out_stride = stride});
}

Image resize(ImageView image, Size size) {
  const Resizer resizer({.size = image.size}, size, {.size = size});
  return resizer.apply(image.subview(resizer.input_region()));
}

}  // namespace dtrain::images
