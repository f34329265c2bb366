#include "dtrain/images/operations.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "warp.hpp"

namespace dtrain::images {
namespace {

constexpr int kWhiteLevel = 255;
using LevelTable = std::array<uint8_t, kWhiteLevel + 1>;
using LevelCounts = std::array<int64_t, kWhiteLevel + 1>;

/// Returns a × b + c with one rounding, as PyTorch's kernels do, but needs no such instruction of the CPU.
float rounded_once(float a, float b, float c) {
  return static_cast<float>((static_cast<double>(a) * static_cast<double>(b)) + static_cast<double>(c));
}

uint8_t truncated_level(float value) {
  return static_cast<uint8_t>(std::clamp(static_cast<int>(value), 0, kWhiteLevel));
}

/// Moves a level away from a base level, such as its grey, by the share `amount` of their distance.
class Enhancement {
 public:
  explicit Enhancement(double amount)
      : own_(static_cast<float>(1 + amount)), base_(static_cast<float>(1 - (1 + amount))) {}

  uint8_t operator()(float level, float base) const {
    return truncated_level(rounded_once(base, base_, level * own_));
  }

 private:
  float own_;
  float base_;
};

uint8_t grey_level(const uint8_t* rgb) {
  const float red = static_cast<float>(rgb[0]) * 0.2989F;
  return static_cast<uint8_t>(rounded_once(rgb[2], 0.114F, rounded_once(rgb[1], 0.587F, red)));
}

template <class Change>
LevelTable table_of(const Change& change) {
  LevelTable table{};
  for (int level = 0; level <= kWhiteLevel; ++level) table.at(level) = static_cast<uint8_t>(change(level));
  return table;
}

/// Replaces every `step`th byte by its entry in `table`.
void look_up(const LevelTable& table, std::span<uint8_t> bytes, size_t step = 1) {
  for (size_t i = 0; i < bytes.size(); i += step) bytes[i] = table[bytes[i]];
}

void enhance_against(float base, double amount, const PackedImage& image) {
  const Enhancement enhance(amount);
  look_up(table_of([&](int level) { return enhance(static_cast<float>(level), base); }), image.all());
}

float mean_grey(const PackedImage& image) {
  const std::span<const uint8_t> bytes = image.all();
  if (image.channels == 1) {
    return static_cast<float>(std::accumulate(bytes.begin(), bytes.end(), int64_t{0})) /
           static_cast<float>(image.pixels());
  }
  int64_t sum = 0;
  for (size_t i = 0; i < bytes.size(); i += kChannels) sum += grey_level(&bytes[i]);
  return static_cast<float>(sum) / static_cast<float>(image.pixels());
}

void enhance_colour(double amount, const PackedImage& image) {
  if (image.channels == 1) return;
  const Enhancement enhance(amount);
  const int64_t count = image.row_bytes();
  std::vector<uint8_t> row_of_greys(count);
  uint8_t* greys = row_of_greys.data();
  for (int64_t y = 0; y < image.size.height; ++y) {
    uint8_t* row = image.row(y);
    for (int64_t i = 0; i < count; i += kChannels) std::fill_n(greys + i, kChannels, grey_level(row + i));
    for (int64_t i = 0; i < count; ++i) row[i] = enhance(row[i], greys[i]);
  }
}

/// The smoothed image weights a pixel by 5 and its eight neighbours by 1. The outermost pixels do not change.
void enhance_sharpness(double amount, const PackedImage& image) {
  const auto share_of_smooth = static_cast<float>(1 - (1 + amount));
  const int64_t count = image.row_bytes();
  const int64_t next = image.channels;
  const std::vector<uint8_t> original(image.all().begin(), image.all().end());
  std::vector<uint16_t> row_of_sums(count);
  uint16_t* sums = row_of_sums.data();
  for (int64_t y = 1; y + 1 < image.size.height; ++y) {
    const uint8_t* in = &original[y * count];
    uint8_t* out = image.row(y);
    for (int64_t i = 0; i < count; ++i) sums[i] = in[i - count] + in[i] + in[i + count];
    for (int64_t i = next; i < count - next; ++i) {
      const int smooth =
          static_cast<uint16_t>(sums[i - next] + sums[i] + sums[i + next] + (4 * in[i]) + 6) / 13;
      out[i] = truncated_level(rounded_once(static_cast<float>(smooth - in[i]), share_of_smooth, in[i]));
    }
  }
}

/// Maps each channel through the table that `make` gives for its histogram, and its darkest and lightest
/// levels. A channel of one level does not change.
void map_by_histogram(const PackedImage& image, LevelTable (*make)(const LevelCounts&, int, int)) {
  std::array<LevelCounts, kChannels> counts{};
  const std::span<uint8_t> bytes = image.all();
  if (image.channels == 1) {
    for (const uint8_t level : bytes) ++counts[0][level];
  } else {
    for (size_t i = 0; i < bytes.size(); i += kChannels) {
      for (size_t c = 0; c < kChannels; ++c) ++counts[c][bytes[i + c]];
    }
  }
  for (int64_t c = 0; c < image.channels; ++c) {
    int darkest = 0;
    int lightest = kWhiteLevel;
    while (counts[c][darkest] == 0) ++darkest;
    while (counts[c][lightest] == 0) --lightest;
    if (darkest < lightest) look_up(make(counts[c], darkest, lightest), bytes.subspan(c), image.channels);
  }
}

LevelTable stretching_table(const LevelCounts& /*counts*/, int darkest, int lightest) {
  const float step = static_cast<float>(lightest - darkest) * static_cast<float>(1.0 / kWhiteLevel);
  return table_of([&](int level) { return truncated_level(static_cast<float>(level - darkest) / step); });
}

/// A level becomes the number of darker pixels, in steps of 1/255 of those that are darker than the lightest.
LevelTable equalizing_table(const LevelCounts& counts, int /*darkest*/, int lightest) {
  LevelCounts darker{};
  std::exclusive_scan(counts.begin(), counts.end(), darker.begin(), int64_t{0});
  const int64_t step = darker.at(lightest) / kWhiteLevel;
  return table_of([&](int level) {
    return step == 0 ? level : std::min<int64_t>((darker.at(level) + (step / 2)) / step, kWhiteLevel);
  });
}

void rotate(double degrees, const PackedImage& image) {
  const double cosine = std::cos(degrees * std::numbers::pi / 180);
  const double sine = std::sin(degrees * std::numbers::pi / 180);
  warp(image, {.xx = cosine,
               .xy = -sine,
               .yx = sine,
               .yy = cosine,
               .fixed_x = static_cast<double>(image.size.width) / 2,
               .fixed_y = static_cast<double>(image.size.height) / 2});
}

void posterize(int bits, const PackedImage& image) {
  const auto mask = static_cast<uint8_t>(kWhiteLevel << (8 - std::clamp(bits, 0, 8)));
  for (uint8_t& level : image.all()) level &= mask;
}

void solarize(double share, const PackedImage& image) {
  const auto first = static_cast<int>(std::ceil(static_cast<float>(kWhiteLevel * share)));
  look_up(table_of([&](int level) { return level >= first ? kWhiteLevel - level : level; }), image.all());
}

}  // namespace

void apply(Operation operation, double amount, const PackedImage& image) {
  switch (operation) {
    case Operation::identity:
      return;
    case Operation::shear_x:
      return warp(image, {.xy = amount});
    case Operation::shear_y:
      return warp(image, {.yx = amount});
    case Operation::translate_x:
      return translate(image, static_cast<int64_t>(amount), 0);
    case Operation::translate_y:
      return translate(image, 0, static_cast<int64_t>(amount));
    case Operation::rotate:
      return rotate(amount, image);
    case Operation::brightness:
      return enhance_against(0, amount, image);
    case Operation::colour:
      return enhance_colour(amount, image);
    case Operation::contrast:
      return enhance_against(mean_grey(image), amount, image);
    case Operation::sharpness:
      return enhance_sharpness(amount, image);
    case Operation::posterize:
      return posterize(static_cast<int>(amount), image);
    case Operation::solarize:
      return solarize(amount, image);
    case Operation::autocontrast:
      return map_by_histogram(image, stretching_table);
    case Operation::equalize:
      return map_by_histogram(image, equalizing_table);
  }
}

}  // namespace dtrain::images
