#pragma once

#include <cstdint>

namespace dtrain::images {

/// The arguments of a resize kernel, as plain numbers and pointers. All arithmetic is in integers, so every
/// kernel gives the same bits, and training does not depend on the CPU that loads the data.
struct ResizeJob {
  /// The fractional bits of a filter weight, and of a channel value between the two passes.
  static constexpr int kWeightBits = 14;
  static constexpr int kLevelBits = 7;
  /// The fractional bits of a colour weight. The high 16 bits of its product with a channel value have 3.
  static constexpr int kColorBits = 12;
  /// Added before rounding, in eighths: 4 for a half, and 1 for what the truncated products lose.
  static constexpr int16_t kColorRounding = 5;
  /// The other channels of a byte's pixel are at most this many bytes to its left or right.
  static constexpr int64_t kReach = 2;
  /// The number of pixels computed at once, and the padding after the end of each scratch row.
  static constexpr int64_t kGroup = 8;
  static constexpr int64_t kPadding = 64;

  /// A Resizer::Filter for `count` output pixels, padded with zeros to a whole number of groups.
  struct Axis {
    int64_t count;
    int64_t pairs;
    const int64_t* starts;
    /// The weights have the shape [groups, pairs of taps, kGroup, 2].
    const int16_t* weights;
  };

  const uint8_t* in;
  int64_t stride;
  int64_t width;
  int64_t height;
  Axis horizontal;
  Axis vertical;
  /// The colour matrix as [2 * kReach + 1, output row bytes + kPadding] weights of each byte's neighbours, so
  /// that interleaved channels can be vectorized. Null if colours do not change.
  const int16_t* color_weights;
  /// Zeroed scratch rows: `wide` for the vertical pass's result, padded by one filter's taps, and `narrow`
  /// for the horizontal pass's result, with kReach bytes before it.
  int16_t* wide;
  uint8_t* narrow;
  uint8_t* out;
  int64_t out_stride;
};

void resize_portable(const ResizeJob& job);
void resize_avx2(const ResizeJob& job);

using ResizeKernel = void (*)(const ResizeJob&);
ResizeKernel best_resize_kernel();

}  // namespace dtrain::images
