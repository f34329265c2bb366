#pragma once

#include <vector>

#include "dtrain/images/colour.hpp"

namespace dtrain::images {

/// Scales a size so that its shorter side is `side`, rounding as torchvision's Resize does.
Size with_shorter_side(Size size, int64_t side);

/// Which resize kernel to use: the CPU's fastest, or plain C++. Both give the same bits.
enum class InstructionSet : uint8_t { best, portable };

/// Resizes bilinearly with antialiasing. Each channel value is within 1 of Pillow's result.
class Resizer {
 public:
  /// Plans to crop an image to `from`, resize that crop to `scaled`, and keep only `window` of the result.
  Resizer(Region from, Size scaled, Region window);

  /// Makes `apply` flip its result from left to right.
  void flip_horizontally();
  /// Returns the region of the source image that the result depends on.
  [[nodiscard]] Region input_region() const { return input_region_; }
  /// Resizes `pixels`, which must be the `input_region()` of the source image.
  [[nodiscard]] Image apply(ImageView pixels, InstructionSet instructions = InstructionSet::best) const;
  /// Resizes and jitters colours (with an error of at most 1 more), into rows that are `stride` bytes apart.
  void apply(ImageView pixels, const ColorJitter& jitter, uint8_t* out, int64_t stride,
             InstructionSet instructions = InstructionSet::best) const;

  /// A filter along one axis: each output pixel is a weighted sum of consecutive input pixels.
  struct Filter {
    /// The number of weights for each output pixel. A pixel that needs fewer has trailing zeros.
    int64_t taps = 0;
    std::vector<int64_t> starts;
    /// The weights are in fixed point, and each output pixel's weights add up to exactly 1.
    std::vector<int16_t> weights;
  };

 private:
  Region input_region_;
  Filter horizontal_;
  Filter vertical_;
};

Image resize(ImageView image, Size size);

}  // namespace dtrain::images
