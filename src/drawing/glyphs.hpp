#pragma once

#include <optional>
#include <string_view>
#include <vector>

/// dtrain's own font. A glyph is the lines that a round pen follows, so it can be drawn at any size.
namespace dtrain::drawing {

/// The font's units run right and up from the baseline. Small letters are 10 high, and descend to -4.
constexpr double kCapitalHeight = 14;

struct Point {
  double x = 0;
  double y = 0;
};

/// The pen goes straight from each point to the next. A stroke of one point is a dot.
using Stroke = std::vector<Point>;

/// Returns the strokes of one character in UTF-8, if the font has it. A letter starts at x = 0.
std::optional<std::vector<Stroke>> glyph_of(std::string_view character);

/// Returns the strokes of a combining accent, if the font has it. It is centred on x = 0. One that goes above
/// its letter counts y from the letter's top, and one that goes below has no y above 0.
std::optional<std::vector<Stroke>> accent_of(std::string_view character);

}  // namespace dtrain::drawing
