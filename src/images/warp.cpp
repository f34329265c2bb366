#include "warp.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace dtrain::images {
namespace {

/// The fractional bits of a place in the source, and of a bilinear weight along one axis.
constexpr int kPlaceBits = 32;
constexpr int kBlendBits = 11;
constexpr int32_t kWholeWeight = 1 << kBlendBits;

int64_t fixed_place(double pixels) { return std::llrint(std::ldexp(pixels, kPlaceBits)); }

int32_t weight_of_next(int64_t place) {
  return static_cast<int32_t>(place >> (kPlaceBits - kBlendBits)) & (kWholeWeight - 1);
}

template <int64_t Channels>
void warp_pixels(const PackedImage& image, const InverseMap& map) {
  const auto [width, height] = image.size;
  // With a black border of one pixel, all four neighbours of any place that shows the image exist.
  const int64_t stride = (width + 2) * Channels;
  std::vector<uint8_t> bordered(stride * (height + 2));
  for (int64_t y = 0; y < height; ++y) {
    std::copy_n(image.row(y), width * Channels, &bordered[((y + 1) * stride) + Channels]);
  }
  // The centre of the image's first pixel is at 0.5, and has the index 1 within the border. Half of a
  // weight's last bit makes the truncation in weight_of_next round to the nearest.
  const double offset = 0.5 + (0.5 / kWholeWeight);
  const int64_t step_x = fixed_place(map.xx);
  const int64_t step_y = fixed_place(map.yx);
  const int64_t end_x = (width + 1) << kPlaceBits;
  const int64_t end_y = (height + 1) << kPlaceBits;
  const uint8_t* source = bordered.data();
  for (int64_t y = 0; y < height; ++y) {
    const double across = 0.5 - map.fixed_x;
    const double down = static_cast<double>(y) + 0.5 - map.fixed_y;
    int64_t from_x = fixed_place((map.xx * across) + (map.xy * down) + map.fixed_x + offset);
    int64_t from_y = fixed_place((map.yx * across) + (map.yy * down) + map.fixed_y + offset);
    uint8_t* out = image.row(y);
    for (int64_t x = 0; x < width; ++x, from_x += step_x, from_y += step_y, out += Channels) {
      if (from_x < 0 || from_x >= end_x || from_y < 0 || from_y >= end_y) {
        std::fill_n(out, Channels, 0);
        continue;
      }
      const uint8_t* above = source + ((from_y >> kPlaceBits) * stride) + ((from_x >> kPlaceBits) * Channels);
      const uint8_t* below = above + stride;
      const int32_t right = weight_of_next(from_x);
      const int32_t lower = weight_of_next(from_y);
      for (int64_t c = 0; c < Channels; ++c) {
        const int32_t top = (above[c] * kWholeWeight) + ((above[c + Channels] - above[c]) * right);
        const int32_t bottom = (below[c] * kWholeWeight) + ((below[c + Channels] - below[c]) * right);
        const int32_t level = (top * kWholeWeight) + ((bottom - top) * lower);
        out[c] = static_cast<uint8_t>((level + (kWholeWeight * kWholeWeight / 2)) >> (2 * kBlendBits));
      }
    }
  }
}

}  // namespace

void warp(const PackedImage& image, const InverseMap& map) {
  if (image.channels == 1) return warp_pixels<1>(image, map);
  warp_pixels<kChannels>(image, map);
}

void translate(const PackedImage& image, int64_t right, int64_t down) {
  const int64_t gap = std::min(std::abs(right), image.size.width) * image.channels;
  const int64_t kept = image.row_bytes() - gap;
  for (int64_t i = 0; i < image.size.height; ++i) {
    // Rows are visited against the direction of the move, so that each is read before it is overwritten.
    const int64_t y = down > 0 ? image.size.height - 1 - i : i;
    uint8_t* out = image.row(y);
    if (y - down < 0 || y - down >= image.size.height) {
      std::fill_n(out, image.row_bytes(), 0);
      continue;
    }
    std::memmove(out + (right > 0 ? gap : 0), image.row(y - down) + (right > 0 ? 0 : gap), kept);
    std::fill_n(out + (right > 0 ? 0 : kept), gap, 0);
  }
}

}  // namespace dtrain::images
