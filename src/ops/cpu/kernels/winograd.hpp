// The transforms of Winograd's F(4×4, 3×3) convolution (Lavin and Gray 2016): 36 multiplications for a tile
// instead of 144. Its points are 0, ±1/√2, ±√2 and ∞, which give less rounding error than ±1 and ±2.
#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

constexpr float kNear = 0.70710678118654752F;
constexpr float kFar = 1.41421356237309505F;
/// The Lagrange weights of kNear and kFar: one over the product of the point's distances from the others.
constexpr float kNearShare = -1 / 1.5F;
constexpr float kFarShare = 1 / 6.0F;

static inline void from_pixels(const Vector (&d)[6], Vector (&s)[6]) {
  const Vector near_even = d[4] - (2.0F * d[2]);
  const Vector near_odd = d[3] - (2.0F * d[1]);
  const Vector far_even = d[4] - (0.5F * d[2]);
  const Vector far_odd = d[3] - (0.5F * d[1]);
  s[0] = d[0] - (2.5F * d[2]) + d[4];
  s[1] = near_even + (kNear * near_odd);
  s[2] = near_even - (kNear * near_odd);
  s[3] = far_even + (kFar * far_odd);
  s[4] = far_even - (kFar * far_odd);
  s[5] = d[1] - (2.5F * d[3]) + d[5];
}

static inline void to_pixels(const Vector (&s)[6], Vector (&y)[4]) {
  const Vector near_even = s[1] + s[2];
  const Vector near_odd = kNear * (s[1] - s[2]);
  const Vector far_even = s[3] + s[4];
  const Vector far_odd = kFar * (s[3] - s[4]);
  y[0] = s[0] + near_even + far_even;
  y[1] = near_odd + far_odd;
  y[2] = (0.5F * near_even) + (2.0F * far_even);
  y[3] = (0.5F * near_odd) + (2.0F * far_odd) + s[5];
}

static inline void to_pixels_backward(const Vector (&y)[4], Vector (&s)[6]) {
  const Vector near_even = y[0] + (0.5F * y[2]);
  const Vector near_odd = y[1] + (0.5F * y[3]);
  const Vector far_even = y[0] + (2.0F * y[2]);
  const Vector far_odd = y[1] + (2.0F * y[3]);
  s[0] = y[0];
  s[1] = near_even + (kNear * near_odd);
  s[2] = near_even - (kNear * near_odd);
  s[3] = far_even + (kFar * far_odd);
  s[4] = far_even - (kFar * far_odd);
  s[5] = y[3];
}

static inline void from_taps(const Vector (&g)[3], Vector (&s)[6]) {
  const Vector near_even = kNearShare * (g[0] + (0.5F * g[2]));
  const Vector far_even = kFarShare * (g[0] + (2.0F * g[2]));
  s[0] = g[0];
  s[1] = near_even + (kNearShare * kNear * g[1]);
  s[2] = near_even - (kNearShare * kNear * g[1]);
  s[3] = far_even + (kFarShare * kFar * g[1]);
  s[4] = far_even - (kFarShare * kFar * g[1]);
  s[5] = g[2];
}

static inline void from_taps_backward(const Vector (&s)[6], Vector (&g)[3]) {
  const Vector near_even = kNearShare * (s[1] + s[2]);
  const Vector far_even = kFarShare * (s[3] + s[4]);
  g[0] = s[0] + near_even + far_even;
  g[1] = (kNearShare * kNear * (s[1] - s[2])) + (kFarShare * kFar * (s[3] - s[4]));
  g[2] = (0.5F * near_even) + (2.0F * far_even) + s[5];
}

/// Applies a one-dimensional transform to the columns of a square, and then to its rows.
template <int kIn, int kOut, void (&kTransform)(const Vector (&)[kIn], Vector (&)[kOut]), class Read,
          class Write>
[[gnu::flatten]] static inline void along_both_axes(Read read, Write write) {
  Vector half[kOut][kIn];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) {
    Vector in[kIn];
    Vector out[kOut];
#pragma GCC unroll 6
    for (int i = 0; i < kIn; ++i) in[i] = read(i, j);
    kTransform(in, out);
#pragma GCC unroll 6
    for (int i = 0; i < kOut; ++i) half[i][j] = out[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Vector out[kOut];
    kTransform(half[i], out);
#pragma GCC unroll 6
    for (int j = 0; j < kOut; ++j) write(i, j, out[j]);
  }
}

/// The position of one vector of channels within one Winograd tile.
struct TilePlace {
  int64_t top, left;
  /// The offsets of the tile's first pixel in the batch, and of the tile's values within each plane.
  int64_t pixel, plane_offset;
};

template <class Action>
static inline void for_tiles(const Tiles& t, Action action) {
  const int64_t across = (t.width + kTileSide - 1) / kTileSide;
  const int64_t down = (t.height + kTileSide - 1) / kTileSide;
  for (int64_t i = 0; i < t.count; ++i) {
    const int64_t band = (t.first + i) / across;
    const int64_t top = band % down * kTileSide;
    const int64_t left = (t.first + i) % across * kTileSide;
    const int64_t pixel = ((((band / down * t.height) + top) * t.width) + left) * t.channels;
    for (int64_t c = 0; c < t.channels; c += kFloats) {
      action(TilePlace{.top = top, .left = left, .pixel = pixel + c, .plane_offset = (i * t.planes.row) + c});
    }
  }
}

static inline bool is_inside(const Tiles& t, const TilePlace& place, int64_t i, int64_t j) {
  return static_cast<uint64_t>(place.top + i) < static_cast<uint64_t>(t.height) &&
         static_cast<uint64_t>(place.left + j) < static_cast<uint64_t>(t.width);
}

static inline Vector pixel_or_zero(const Tiles& t, const float* images, const TilePlace& place, int64_t i,
                                   int64_t j) {
  return is_inside(t, place, i, j) ? load(images + place.pixel + (((i * t.width) + j) * t.channels))
                                   : Vector{};
}

static inline float* in_plane(const PlanesView& planes, int64_t i, int64_t j, int64_t at) {
  return planes.values + (((6 * i) + j) * planes.plane) + at;
}

static void tiles_in(Tiles t, const float* x) {
  for_tiles(t, [&](const TilePlace& place) {
    along_both_axes<6, 6, from_pixels>(
        [&](int i, int j) { return pixel_or_zero(t, x, place, i - 1, j - 1); },
        [&](int i, int j, Vector value) { store(in_plane(t.planes, i, j, place.plane_offset), value); });
  });
}

static void tiles_out(Tiles t, float* y) {
  for_tiles(t, [&](const TilePlace& place) {
    along_both_axes<6, 4, to_pixels>(
        [&](int i, int j) { return load(in_plane(t.planes, i, j, place.plane_offset)); },
        [&](int i, int j, Vector value) {
          if (is_inside(t, place, i, j)) store(y + place.pixel + (((i * t.width) + j) * t.channels), value);
        });
  });
}

static void tiles_out_backward(Tiles t, const float* grad) {
  for_tiles(t, [&](const TilePlace& place) {
    along_both_axes<4, 6, to_pixels_backward>(
        [&](int i, int j) { return pixel_or_zero(t, grad, place, i, j); },
        [&](int i, int j, Vector value) { store(in_plane(t.planes, i, j, place.plane_offset), value); });
  });
}

static void filters_in(Filters f, const float* taps) {
  for (int64_t r = 0; r < f.rows; ++r) {
    for (int64_t c = 0; c < f.columns; c += kFloats) {
      along_both_axes<3, 6, from_taps>(
          [&](int i, int j) { return load(taps + (r * f.row) + (((3 * i) + j) * f.tap) + c); },
          [&](int i, int j, Vector value) {
            store(in_plane(f.planes, i, j, (r * f.planes.row) + c), value);
          });
    }
  }
}

static void filters_in_backward(Filters f, float* taps) {
  for (int64_t r = 0; r < f.rows; ++r) {
    for (int64_t c = 0; c < f.columns; c += kFloats) {
      along_both_axes<6, 3, from_taps_backward>(
          [&](int i, int j) { return load(in_plane(f.planes, i, j, (r * f.planes.row) + c)); },
          [&](int i, int j, Vector value) {
            store(taps + (r * f.row) + (((3 * i) + j) * f.tap) + c, value);
          });
    }
  }
}

}  // namespace dtrain::ops::cpu::kernels
