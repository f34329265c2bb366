#pragma once

#include <array>

#include "dtrain/images/image.hpp"

namespace dtrain::drawing {

using Colour = std::array<uint8_t, images::kChannels>;

constexpr Colour kBlack = {0, 0, 0};
constexpr Colour kWhite = {255, 255, 255};

/// The colour of a class's boxes and masks. There are seven, and then they repeat.
Colour box_colour(int64_t label);
/// The colour of a class's pixels, which have no name on them. So after those seven, new colours follow.
Colour region_colour(int64_t label);
/// Black or white, whichever has more contrast with `background`.
Colour ink_on(Colour background);

/// Each of these leaves out what falls outside the image. `opacity` is from 0 to 1.
void blend(images::Image& image, int64_t x, int64_t y, Colour colour, double opacity);
void fill(images::Image& image, images::Region region, Colour colour, double opacity = 1);
void paste(images::Image& image, int64_t left, int64_t top, images::ImageView part);

/// Scales an image. It is enlarged by repeating its pixels, so that they stay as the model gets them.
images::Image scaled(images::Image image, images::Size size);

}  // namespace dtrain::drawing
