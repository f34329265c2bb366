#include "dtrain/convert/png.hpp"

#include <png.h>

#include <array>
#include <memory>

#include "dtrain/core/byte_reader.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain {

bool is_png(const fs::path& path) {
  return fs::is_regular_file(path) && ByteReader(path).read(4) == "\x89PNG";
}

Value read_png(const fs::path& path, std::span<const int64_t> shape) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_imagep)> owner(&image, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) throw InputError("cannot read {}: {}.", path.string(), std::string(image.message));
  };
  check(png_image_begin_read_from_file(&image, path.c_str()));

  const int64_t channels = shape.size() == 3 ? shape[2] : 1;
  if (shape.size() < 2 || shape.size() > 3 || channels > 4) {
    throw InputError("{} is an image, but the model takes inputs of shape {}.", path.string(),
                     shape_text(shape));
  }
  if (std::cmp_not_equal(image.height, shape[0]) || std::cmp_not_equal(image.width, shape[1])) {
    throw InputError("{} is {} by {} pixels, but the model takes {} by {}. Resize it.", path.string(),
                     image.width, image.height, shape[1], shape[0]);
  }
  constexpr std::array<png_uint_32, 4> kFormats = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                                   PNG_FORMAT_RGBA};
  image.format = kFormats.at(channels - 1);
  // Otherwise 16-bit values count as linear light, and come out brighter than their 8-bit equals.
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Value pixels{.element = Element::uint8, .bytes = std::vector<std::byte>(product(shape))};
  check(png_image_finish_read(&image, nullptr, pixels.bytes.data(), 0, nullptr));
  return pixels;
}

}  // namespace dtrain
