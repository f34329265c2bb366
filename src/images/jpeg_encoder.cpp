#include "dtrain/images/codec.hpp"
#include "jpeg_library.hpp"

namespace dtrain::images {
namespace {

/// Collects libjpeg's output in a vector. libjpeg's own jpeg_mem_dest loses its buffer after an error.
struct Destination : jpeg_destination_mgr {
  Destination() : jpeg_destination_mgr{} {
    init_destination = [](j_compress_ptr state) { grow(state); };
    empty_output_buffer = grow;
    term_destination = [](j_compress_ptr) {};
  }

  static boolean grow(j_compress_ptr state) {
    auto& self = *static_cast<Destination*>(state->dest);
    const size_t full = self.bytes.size();
    const bool failed = catch_exception([&] { self.bytes.resize((2 * full) + 16384); }) != nullptr;
    if (failed) ERREXIT1(state, JERR_OUT_OF_MEMORY, 0);
    self.next_output_byte = reinterpret_cast<uint8_t*>(&self.bytes[full]);
    self.free_in_buffer = self.bytes.size() - full;
    return TRUE;
  }

  std::vector<std::byte> bytes;
};

}  // namespace

std::vector<std::byte> encode_jpeg(ImageView image, int64_t quality) {
  JpegErrors errors("it cannot be stored as a JPEG");
  Destination destination;
  JpegState<jpeg_compress_struct> state(errors);
  errors.jump.guard([&] {
    jpeg_create_compress(&state);
    state.dest = &destination;
    state.image_width = static_cast<JDIMENSION>(image.size.width);
    state.image_height = static_cast<JDIMENSION>(image.size.height);
    state.input_components = kChannels;
    state.in_color_space = JCS_RGB;
    jpeg_set_defaults(&state);
    jpeg_set_quality(&state, static_cast<int>(quality), TRUE);
    state.optimize_coding = TRUE;
    jpeg_start_compress(&state, TRUE);
    for (int64_t y = 0; y < image.size.height; ++y) {
      auto* row = const_cast<uint8_t*>(image.row(y));
      jpeg_write_scanlines(&state, &row, 1);
    }
    jpeg_finish_compress(&state);
  });
  destination.bytes.resize(destination.bytes.size() - destination.free_in_buffer);
  return std::move(destination.bytes);
}

}  // namespace dtrain::images
