#include "dtrain/images/png_encoder.hpp"

#include <png.h>

#include <new>

#include "images/error_jump.hpp"

namespace dtrain::images {
namespace {

/// Owns libpng's state for writing.
struct PngWriteState {
  explicit PngWriteState(ErrorJump& jump)
      : png(png_create_write_struct(PNG_LIBPNG_VER_STRING, &jump, fail, [](png_structp, const char*) {})),
        info(png_create_info_struct(png)) {}
  PngWriteState(const PngWriteState&) = delete;
  PngWriteState& operator=(const PngWriteState&) = delete;
  ~PngWriteState() { png_destroy_write_struct(&png, &info); }

  static void fail(png_structp png, const char* reason) {
    static_cast<ErrorJump*>(png_get_error_ptr(png))->fail(reason);
  }

  png_structp png;
  png_infop info;
};

void append_png_bytes(png_structp png, uint8_t* bytes, size_t count) {
  auto& file = *static_cast<std::string*>(png_get_io_ptr(png));
  const bool failed = catch_exception([&] { file.append(bytes, bytes + count); }) != nullptr;
  if (failed) png_error(png, "out of memory");
}

}  // namespace

std::string encode_png(ImageView image, const std::string& software) {
  ErrorJump jump("it cannot be stored as a PNG");
  const PngWriteState state(jump);
  if (state.info == nullptr) throw std::bad_alloc();
  std::string file;
  std::string key = "Software";
  std::string value = software;
  const png_text text{.compression = PNG_TEXT_COMPRESSION_NONE, .key = key.data(), .text = value.data()};
  jump.guard([&] {
    png_set_write_fn(state.png, &file, append_png_bytes, [](png_structp) {});
    png_set_IHDR(state.png, state.info, static_cast<png_uint_32>(image.size.width),
                 static_cast<png_uint_32>(image.size.height), 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_text(state.png, state.info, &text, 1);
    png_set_compression_level(state.png, 3);
    png_write_info(state.png, state.info);
    for (int64_t y = 0; y < image.size.height; ++y) png_write_row(state.png, image.row(y));
    png_write_end(state.png, nullptr);
  });
  return file;
}

}  // namespace dtrain::images
