#include <cmath>

#include "drawing/overlays.hpp"
#include "drawing/text_line.hpp"
#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::drawing {
namespace {

constexpr Colour kSheetPaper = {29, 33, 37};
constexpr Colour kSheetInk = {236, 238, 240};
constexpr Colour kFaintSheetInk = {165, 173, 181};
constexpr int64_t kSheetGap = 12;
constexpr int64_t kCaptionHeight = 12;
/// Images are scaled so that the longest side on the sheet is in this range. Boxes need more room for names.
constexpr int64_t kLeastTile = 192;
constexpr int64_t kLeastTileWithBoxes = 384;
constexpr int64_t kMostTile = 640;

/// All images get one factor, so that their sizes can be compared.
double sheet_scale(std::span<const LabelledImage> samples) {
  int64_t longest = 1;
  int64_t least = kLeastTile;
  for (const LabelledImage& sample : samples) {
    longest = std::max({longest, sample.image.size().width, sample.image.size().height});
    if (!sample.objects.empty()) least = kLeastTileWithBoxes;
  }
  if (longest > kMostTile) return static_cast<double>(kMostTile) / static_cast<double>(longest);
  return static_cast<double>(std::min(ceil_div(least, longest), kMostTile / longest));
}

void scale_and_overlay(LabelledImage& sample, double scale) {
  const images::Size source = sample.image.size();
  const auto side = [&](int64_t pixels) {
    return std::max<int64_t>(std::llround(static_cast<double>(pixels) * scale), 1);
  };
  sample.image =
      scaled(std::move(sample.image), {.width = side(source.width), .height = side(source.height)});
  if (!sample.pixel_labels.empty()) overlay_pixel_labels(sample.image, source, sample.pixel_labels);
  overlay_objects(sample.image, source, sample.objects);
}

/// Sets the end of a text, or as much of it as fits.
TextLine ending_of(std::string_view text, int64_t width) {
  constexpr size_t kMostCharacters = 100;
  const std::vector<std::string_view> letters = split_characters(text);
  for (size_t kept = std::min(letters.size(), kMostCharacters); kept > 0; --kept) {
    const std::string_view tail(letters[letters.size() - kept].begin(), text.end());
    TextLine line((kept < letters.size() ? "…" : "") + std::string(tail), kCaptionHeight);
    if (line.size().width <= width) return line;
  }
  return {"", kCaptionHeight};
}

/// Draws the title, the image and the captions, each below the one before.
void draw_cell(images::Image& sheet, const LabelledImage& sample, images::Region cell) {
  const TextLine title = ending_of(sample.title, cell.size.width);
  const int64_t line_height = title.size().height;
  title.draw(sheet, cell.left, cell.top, kFaintSheetInk);
  paste(sheet, cell.left, cell.top + line_height, sample.image.view());
  int64_t top = cell.top + line_height + sample.image.size().height;
  for (const auto& [name, text] : sample.captions) {
    const bool has_swatch = name && !sample.pixel_labels.empty();
    const int64_t indent = has_swatch ? kCaptionHeight + 2 : 0;
    if (has_swatch) {
      const images::Size swatch{.width = kCaptionHeight, .height = kCaptionHeight};
      fill(sheet, {.left = cell.left, .top = top + (line_height / 4), .size = swatch},
           region_colour(name->label));
    }
    const int64_t width = cell.size.width - indent;
    const TextLine line =
        name ? TextLine::of_class(*name, text, kCaptionHeight, width) : ending_of(text, width);
    line.draw(sheet, cell.left + indent, top, kSheetInk);
    top += line_height;
  }
}

}  // namespace

images::Image draw_sheet(std::vector<LabelledImage> samples) {
  const double scale = sheet_scale(samples);
  const int64_t line_height = TextLine("", kCaptionHeight).size().height;
  const int64_t columns = std::llround(std::ceil(std::sqrt(samples.size())));
  int64_t width = kLeastTile;
  std::vector<int64_t> heights(ceil_div(std::ssize(samples), columns));
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    scale_and_overlay(samples[i], scale);
    const images::Size size = samples[i].image.size();
    width = std::max(width, size.width);
    heights[i / columns] =
        std::max(heights[i / columns], size.height + (line_height * (1 + std::ssize(samples[i].captions))));
  }
  images::Image sheet({.width = kSheetGap + (columns * (width + kSheetGap)),
                       .height = sum(heights) + (kSheetGap * (std::ssize(heights) + 1))});
  fill(sheet, {.size = sheet.size()}, kSheetPaper);
  for (int64_t i = 0, top = kSheetGap; i < std::ssize(samples); ++i) {
    const images::Size size{.width = width, .height = heights[i / columns]};
    draw_cell(sheet, samples[i],
              {.left = kSheetGap + (i % columns * (width + kSheetGap)), .top = top, .size = size});
    if ((i + 1) % columns == 0) top += size.height + kSheetGap;
  }
  return sheet;
}

}  // namespace dtrain::drawing
