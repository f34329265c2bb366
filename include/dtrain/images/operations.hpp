#pragma once

#include <span>

#include "dtrain/images/image.hpp"

namespace dtrain::images {

/// A writable image whose rows follow each other without gaps. A pixel is one byte of grey, or three of RGB.
struct PackedImage {
  uint8_t* bytes = nullptr;
  Size size;
  int64_t channels = kChannels;

  [[nodiscard]] int64_t pixels() const { return size.width * size.height; }
  [[nodiscard]] int64_t row_bytes() const { return size.width * channels; }
  [[nodiscard]] uint8_t* row(int64_t y) const { return bytes + (y * row_bytes()); }
  [[nodiscard]] std::span<uint8_t> all() const { return {bytes, static_cast<size_t>(pixels() * channels)}; }
};

/// The operations of RandAugment and TrivialAugment, each with the meaning of its amount.
enum class Operation : uint8_t {
  identity,
  shear_x,       ///< the pixels that a row moves left by, for each pixel of its distance from the top
  shear_y,       ///< the pixels that a column moves up by, for each pixel of its distance from the left
  translate_x,   ///< pixels to the right, of which a fraction is dropped
  translate_y,   ///< pixels down, of which a fraction is dropped
  rotate,        ///< degrees anticlockwise, about the centre
  brightness,    ///< -1 gives black, and 0 changes nothing
  colour,        ///< -1 gives the grey image
  contrast,      ///< -1 gives the mean grey
  sharpness,     ///< -1 gives the smoothed image
  posterize,     ///< the bits that are kept
  solarize,      ///< the share of white from which levels are inverted
  autocontrast,  ///< no amount: each channel is stretched from black to white
  equalize,      ///< no amount: each channel's histogram is flattened
};
constexpr int64_t kOperations = static_cast<int64_t>(Operation::equalize) + 1;

/// Changes `image` in place, with the same bits on every CPU. What an operation uncovers is black. Shears and
/// rotations are bilinear, and within 1 of torchvision's on tensors. The other operations equal
/// torchvision's.
void apply(Operation operation, double amount, const PackedImage& image);

}  // namespace dtrain::images
