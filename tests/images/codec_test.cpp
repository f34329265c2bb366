#include "dtrain/images/codec.hpp"

// clang-format off
#include <cstdio>
#include <jpeglib.h>
// clang-format on
#include <png.h>

#include <numeric>

#include "dtrain/images/resize.hpp"
#include "noise.hpp"
#include "support.hpp"

namespace dtrain::images {
namespace {

using Bytes = std::vector<std::byte>;

struct JpegKind {
  int across = 2;
  int down = 2;
  J_COLOR_SPACE stored = JCS_YCbCr;
  bool progressive = false;
  unsigned restarts = 0;
  uint8_t orientation = 1;
};

Bytes jpeg_of(Size size, const JpegKind& kind) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  uint8_t* out = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&state, &out, &length);
  state.image_width = size.width;
  state.image_height = size.height;
  state.in_color_space = kind.stored == JCS_YCCK ? JCS_CMYK : JCS_RGB;
  state.input_components = kind.stored == JCS_YCCK ? 4 : 3;
  jpeg_set_defaults(&state);
  jpeg_set_colorspace(&state, kind.stored);
  state.comp_info[0].h_samp_factor = kind.across;
  state.comp_info[0].v_samp_factor = kind.down;
  if (kind.stored == JCS_YCCK) state.comp_info[3].h_samp_factor = state.comp_info[3].v_samp_factor = 1;
  state.restart_interval = kind.restarts;
  if (kind.progressive) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  const std::vector<uint8_t> exif = {'E', 'x', 'i', 'f', 0,    0, 'M', 'M', 0, 42, 0, 0, 0,
                                     8,   0,   1,   1,   0x12, 0, 3,   0,   0, 0,  1, 0, kind.orientation};
  jpeg_write_marker(&state, JPEG_APP0 + 1, exif.data(), exif.size());
  // The source is twice as wide, so that a row has enough bytes for four CMYK channels.
  Image source = noise({.width = 2 * size.width, .height = size.height});
  for (int64_t y = 0; y < size.height; ++y) {
    uint8_t* row = source.row(y);
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(out, std::free);
  const auto bytes = std::as_bytes(std::span(out, length));
  return {bytes.begin(), bytes.end()};
}

Bytes png_of(Size size) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(size.width),
                  .height = static_cast<png_uint_32>(size.height),
                  .format = PNG_FORMAT_RGB};
  Bytes bytes((2 * size.bytes()) + 1000);
  size_t length = bytes.size();
  png_image_write_to_memory(&image, bytes.data(), &length, 0, noise(size).row(0), 0, nullptr);
  bytes.resize(length);
  return bytes;
}

Size any_size(RandomGenerator& random) {
  return {.width = 1 + random.below(120), .height = 1 + random.below(120)};
}

Region any_region(Size whole, RandomGenerator& random) {
  const int64_t left = random.below(whole.width);
  const int64_t top = random.below(whole.height);
  return {.left = left,
          .top = top,
          .size = {.width = 1 + random.below(whole.width - left),
                   .height = 1 + random.below(whole.height - top)}};
}

Bytes any_file(RandomGenerator& random) {
  constexpr auto kSamplings = std::to_array<std::pair<int, int>>(
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {2, 2}, {4, 1}, {3, 1}, {1, 4}, {3, 2}});
  constexpr std::array kColours = {JCS_YCbCr, JCS_YCbCr, JCS_YCbCr, JCS_GRAYSCALE, JCS_RGB, JCS_YCCK};
  const Size size = any_size(random);
  if (random.below(10) == 0) return png_of(size);
  const auto [across, down] = kSamplings.at(random.below(kSamplings.size()));
  return jpeg_of(size, {.across = across,
                        .down = down,
                        .stored = kColours.at(random.below(kColours.size())),
                        .progressive = random.below(2) == 1,
                        .restarts = static_cast<unsigned>(random.below(3)),
                        .orientation = static_cast<uint8_t>(1 + random.below(8))});
}

TEST(Codec, ARegionHasTheSamePixelsAsTheWholeImage) {
  for (int64_t seed = 0; seed < 400; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    const Bytes file = any_file(random);
    const Image whole = EncodedImage(file).decode();
    for (int i = 0; i < 12; ++i) {
      const Region region = any_region(whole.size(), random);
      ASSERT_TRUE(same(EncodedImage(file).decode(region).view(), whole.view().subview(region)))
          << "seed " << seed << ", region " << i;
    }
  }
}

TEST(Codec, AFileCutShortAnywhereIsRefused) {
  const Size size{.width = 20, .height = 20};
  // A file may lack what follows its last pixel: JPEG's end marker, or PNG's last chunk.
  for (const auto& [file, spare] :
       {std::pair{jpeg_of(size, {}), 2}, std::pair{jpeg_of(size, {.progressive = true}), 0},
        std::pair{png_of(size), 12}}) {
    for (size_t length = 0; length < file.size() - spare; ++length) {
      ASSERT_TRUE(refuses([&] { return EncodedImage(std::span(file).first(length)).decode(); }, "it is "))
          << length << " of " << file.size() << " bytes";
    }
  }
}

TEST(Codec, DamageAnywhereGivesPixelsOrAnInputError) {
  int64_t refused = 0;
  for (int64_t seed = 0; seed < 1000; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    Bytes file = any_file(random);
    // Half of the time the damage is aimed at the headers, which random positions would seldom hit.
    const int64_t reach = std::min<int64_t>(std::ssize(file), seed % 2 == 0 ? 300 : 100000);
    for (int i = 0; i < 3; ++i) file[random.below(reach)] = static_cast<std::byte>(random.below(256));
    try {
      EncodedImage image(file);
      const Region region = any_region(image.size(), random);
      ASSERT_EQ(std::move(image).decode(region).size(), region.size);
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 200);
}

TEST(Codec, AnImageTooWideForJpegIsRefused) {
  EXPECT_TRUE(refuses([] { return encode_jpeg(noise({.width = 70000, .height = 1}).view(), 90); }, "65500"));
}

TEST(Resizer, AWindowIsPartOfTheWholeResizeOnAnyCpu) {
  for (int64_t seed = 0; seed < 300; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    const Image source = noise(any_size(random));
    const Region from = any_region(source.size(), random);
    const Size scaled = any_size(random);
    const Region window = any_region(scaled, random);
    const Image whole = resize(source.view().subview(from), scaled);
    const Resizer resizer(from, scaled, window);
    ASSERT_TRUE(resizer.input_region().is_inside(source.size())) << seed;
    const Image part = resizer.apply(source.view().subview(resizer.input_region()), InstructionSet::portable);
    ASSERT_TRUE(same(part.view(), whole.view().subview(window))) << seed;
  }
}

TEST(Resizer, ColorJitterAppliesItsMatrixOnAnyCpu) {
  for (int64_t seed = 0; seed < 100; ++seed) {
    RandomGenerator random{RandomKey(seed)};
    const Image source = noise(any_size(random));
    const Size size = any_size(random);
    const ColorJitter jitter{
        .hue = random.uniform(), .saturation = 2 * random.uniform(), .brightness = 2 * random.uniform()};
    const Resizer resizer({.size = source.size()}, size, {.size = size});
    const ImageView needed = source.view().subview(resizer.input_region());
    Image best(size);
    Image portable(size);
    resizer.apply(needed, jitter, best.row(0), best.view().stride);
    resizer.apply(needed, jitter, portable.row(0), portable.view().stride, InstructionSet::portable);
    ASSERT_TRUE(same(best.view(), portable.view())) << seed;

    const Image plain = resizer.apply(needed);
    const auto matrix = jitter.matrix();
    for (int64_t i = 0; i < size.bytes(); ++i) {
      const auto& row = matrix.at(i % kChannels);
      const double exact =
          std::inner_product(row.begin(), row.end(), plain.view().pixels + i - (i % kChannels), 0.0);
      ASSERT_NEAR(best.view().pixels[i], std::clamp(exact, 0.0, 255.0), 1) << seed;
    }
  }
}

}  // namespace
}  // namespace dtrain::images
