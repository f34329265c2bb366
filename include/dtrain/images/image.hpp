#pragma once

#include <cstdint>
#include <memory>

namespace dtrain::images {

/// A pixel has red, green and blue channels of one byte each.
constexpr int64_t kChannels = 3;

struct Size {
  int64_t width = 0;
  int64_t height = 0;

  [[nodiscard]] int64_t bytes() const { return width * height * kChannels; }
  bool operator==(const Size&) const = default;
};

struct Region {
  int64_t left = 0;
  int64_t top = 0;
  Size size;

  [[nodiscard]] int64_t right() const { return left + size.width; }
  [[nodiscard]] int64_t bottom() const { return top + size.height; }
  [[nodiscard]] bool is_inside(Size whole) const {
    return left >= 0 && top >= 0 && size.width > 0 && size.height > 0 && right() <= whole.width &&
           bottom() <= whole.height;
  }
  bool operator==(const Region&) const = default;
};

/// A view of RGB pixels that another object owns.
struct ImageView {
  const uint8_t* pixels = nullptr;
  Size size;
  /// The distance from one row to the next, in bytes.
  int64_t stride = 0;

  [[nodiscard]] const uint8_t* row(int64_t y) const { return pixels + (y * stride); }
  [[nodiscard]] ImageView subview(Region region) const {
    return {.pixels = row(region.top) + (region.left * kChannels), .size = region.size, .stride = stride};
  }
};

class Image {
 public:
  /// The pixels are left uninitialized, so that a damaged file that claims a huge size touches no memory.
  explicit Image(Size size)
      : bytes_(std::make_unique_for_overwrite<Bytes>(size.bytes())),
        view_{.pixels = bytes_.get(), .size = size, .stride = size.width * kChannels} {}

  [[nodiscard]] ImageView view() const { return view_; }
  [[nodiscard]] Size size() const { return view_.size; }
  [[nodiscard]] uint8_t* row(int64_t y) { return bytes_.get() + (view_.row(y) - bytes_.get()); }
  /// Crops the image to a region, without copying.
  void crop(Region region) { view_ = view_.subview(region); }

 private:
  using Bytes = uint8_t[];  // NOLINT(modernize-avoid-c-arrays): a vector would fill them.

  std::unique_ptr<Bytes> bytes_;
  ImageView view_;
};

}  // namespace dtrain::images
