#include "drawing/canvas.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "dtrain/images/resize.hpp"

namespace dtrain::drawing {
namespace {

/// The Okabe-Ito palette, whose colours colour-blind people can tell apart.
constexpr std::array<Colour, 7> kClassColours = {{{0, 114, 178},
                                                  {213, 94, 0},
                                                  {0, 158, 115},
                                                  {240, 228, 66},
                                                  {204, 121, 167},
                                                  {86, 180, 233},
                                                  {230, 159, 0}}};

}  // namespace

Colour box_colour(int64_t label) {
  return kClassColours.at(static_cast<size_t>(label) % kClassColours.size());
}

Colour region_colour(int64_t label) {
  if (label < std::ssize(kClassColours)) return box_colour(label);
  // Steps of the golden angle keep the hues of near labels far apart. Dark and light colours take turns.
  const double turns = static_cast<double>(label) * std::numbers::phi;
  const double middle = label % 2 == 0 ? 195 : 60;
  Colour colour;
  for (size_t channel = 0; channel < colour.size(); ++channel) {
    const double angle = 2 * std::numbers::pi * (turns + (static_cast<double>(channel) / 3));
    colour.at(channel) = static_cast<uint8_t>(middle + (60 * std::cos(angle)));
  }
  return colour;
}

Colour ink_on(Colour background) {
  const auto linear = [&](size_t channel) { return std::pow(background.at(channel) / 255.0, 2.2); };
  // At this luminance, black and white have the same contrast ratio with it.
  constexpr double kBalance = 0.179;
  return (0.2126 * linear(0)) + (0.7152 * linear(1)) + (0.0722 * linear(2)) > kBalance ? kBlack : kWhite;
}

void blend(images::Image& image, int64_t x, int64_t y, Colour colour, double opacity) {
  if (x < 0 || y < 0 || x >= image.size().width || y >= image.size().height) return;
  uint8_t* level = image.row(y) + (x * images::kChannels);
  for (const uint8_t wanted : colour) {
    *level = static_cast<uint8_t>(std::lrint(*level + ((wanted - *level) * opacity)));
    ++level;
  }
}

void fill(images::Image& image, images::Region region, Colour colour, double opacity) {
  const int64_t right = std::min(region.right(), image.size().width);
  for (int64_t y = std::max<int64_t>(region.top, 0); y < std::min(region.bottom(), image.size().height);
       ++y) {
    for (int64_t x = std::max<int64_t>(region.left, 0); x < right; ++x) {
      if (opacity < 1) {
        blend(image, x, y, colour, opacity);
      } else {
        std::ranges::copy(colour, image.row(y) + (x * images::kChannels));
      }
    }
  }
}

void paste(images::Image& image, int64_t left, int64_t top, images::ImageView part) {
  const int64_t width = std::min(part.size.width, image.size().width - left);
  for (int64_t y = 0; y < std::min(part.size.height, image.size().height - top); ++y) {
    std::copy_n(part.row(y), width * images::kChannels, image.row(top + y) + (left * images::kChannels));
  }
}

images::Image scaled(images::Image image, images::Size size) {
  const images::Size from = image.size();
  if (size == from) return image;
  if (size.width < from.width || size.height < from.height) return images::resize(image.view(), size);
  images::Image larger(size);
  for (int64_t y = 0; y < size.height; ++y) {
    const uint8_t* row = image.row(y * from.height / size.height);
    for (int64_t x = 0; x < size.width; ++x) {
      std::copy_n(row + (x * from.width / size.width * images::kChannels), images::kChannels,
                  larger.row(y) + (x * images::kChannels));
    }
  }
  return larger;
}

}  // namespace dtrain::drawing
