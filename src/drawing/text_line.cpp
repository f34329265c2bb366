#include "drawing/text_line.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::drawing {
namespace {

/// These are in the font's units.
constexpr double kPenWidth = 1.8;
constexpr double kLetterGap = 3.7;
constexpr double kSpaceWidth = 6;
constexpr double kSideMargin = 4;
constexpr double kAscent = 19.5;
constexpr double kDescent = 6;
/// The glyphs are drawn a little narrower than their outlines say, so that names cover less of an image.
constexpr double kNarrowing = 0.92;

/// The left, right and top of some strokes.
struct Extent {
  explicit Extent(std::span<const Stroke> strokes) {
    for (const Stroke& stroke : strokes) {
      for (const Point& point : stroke) {
        left = std::min(left, point.x);
        right = std::max(right, point.x);
        top = std::max(top, point.y);
      }
    }
  }

  double left = HUGE_VAL;
  double right = -HUGE_VAL;
  double top = -HUGE_VAL;
};

void append_moved(std::vector<Stroke>& all, std::vector<Stroke> strokes, Point by) {
  for (Stroke& stroke : strokes) {
    for (Point& point : stroke) point = {.x = point.x + by.x, .y = point.y + by.y};
    all.push_back(std::move(stroke));
  }
}

double distance_to_segment(Point point, Point a, Point b) {
  const Point along{.x = b.x - a.x, .y = b.y - a.y};
  const double square = (along.x * along.x) + (along.y * along.y);
  const double dot = ((point.x - a.x) * along.x) + ((point.y - a.y) * along.y);
  const double part = square > 0 ? std::clamp(dot / square, 0.0, 1.0) : 0;
  return std::hypot(point.x - a.x - (part * along.x), point.y - a.y - (part * along.y));
}

/// How much of each pixel the pen has covered.
struct Coverage {
  void add_segment(Point a, Point b, double radius) {
    const auto pixel = [](double at, int64_t pixels) {
      return std::clamp<int64_t>(std::llround(at), 0, pixels);
    };
    const int64_t left = pixel(std::min(a.x, b.x) - radius - 1, size.width);
    const int64_t right = pixel(std::max(a.x, b.x) + radius + 1, size.width);
    const int64_t bottom = pixel(std::max(a.y, b.y) + radius + 1, size.height);
    for (int64_t y = pixel(std::min(a.y, b.y) - radius - 1, size.height); y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x) {
        const Point centre{.x = static_cast<double>(x) + 0.5, .y = static_cast<double>(y) + 0.5};
        double& share = shares[(y * size.width) + x];
        share = std::clamp(radius + 0.5 - distance_to_segment(centre, a, b), share, 1.0);
      }
    }
  }

  images::Size size;
  std::vector<double> shares = std::vector<double>(size.width * size.height);
};

/// Keeps the start and the end of a name, with `most` characters in all.
std::string without_middle(std::span<const std::string_view> letters, size_t most) {
  std::string text;
  const size_t tail = most / 3;
  for (const std::string_view letter : letters.first(most - tail)) text += letter;
  text += "…";
  for (const std::string_view letter : letters.last(tail)) text += letter;
  return text;
}

}  // namespace

TextLine::TextLine(std::string_view text, int64_t height) : height_(static_cast<double>(height)) {
  const std::string decomposed = to_nfd(text);
  for (const std::string_view character : split_characters(decomposed)) {
    if (auto accent = accent_of(character)) {
      const bool fits = add_accent(std::move(*accent));
      if (fits) text_ += character;
      is_changed_ = is_changed_ || !fits;
    } else if (glyph_of(character)) {
      add_letter(character);
    } else {
      is_changed_ = true;
      if (letter_ != "?") add_letter("?");
    }
  }
}

void TextLine::add_letter(std::string_view letter) {
  text_ += letter;
  letter_ = letter;
  letter_begin_ = strokes_.size();
  has_top_accent_ = false;
  if (letter == " ") {
    end_ += kSpaceWidth;
    return;
  }
  const double left = strokes_.empty() ? end_ : end_ + kLetterGap;
  append_moved(strokes_, glyph_of(letter).value_or(std::vector<Stroke>()), {.x = left});
  end_ = Extent(std::span(strokes_).subspan(letter_begin_)).right;
}

bool TextLine::add_accent(std::vector<Stroke> accent) {
  const bool is_above = Extent(accent).top > 0;
  if (letter_begin_ == strokes_.size() || (is_above && std::exchange(has_top_accent_, true))) return false;
  // The accent takes the place of the dot, which is the letter's second stroke.
  if (is_above && (letter_ == "i" || letter_ == "j")) {
    strokes_.erase(strokes_.begin() + static_cast<std::ptrdiff_t>(letter_begin_) + 1);
  }
  const Extent letter(std::span<const Stroke>(strokes_).subspan(letter_begin_));
  append_moved(
      strokes_, std::move(accent),
      {.x = (letter.left + letter.right) / 2, .y = is_above ? std::min(letter.top, kCapitalHeight) : 0});
  return true;
}

TextLine TextLine::of_class(const ClassName& name, const std::string& suffix, int64_t height, int64_t width) {
  constexpr size_t kLongestName = 32;
  constexpr size_t kShortestCut = 3;
  const std::string plain = to_nfkc(trim(name.text));
  const std::vector<std::string_view> letters = split_characters(plain);
  if (letters.size() <= kLongestName && !letters.empty() && !name.is_shared) {
    TextLine whole(plain + suffix, height);
    if (!whole.is_changed_ && whole.size().width <= width) return whole;
  }
  const std::string label = fmt::format("#{}{}", name.label, suffix);
  for (size_t most = std::min(letters.size(), kLongestName); most >= std::min(letters.size(), kShortestCut);
       --most) {
    const std::string shown =
        TextLine(most == letters.size() ? plain : without_middle(letters, most), height).text_;
    if (split(shown, "? …").empty()) break;
    TextLine line(fmt::format("{} {}", shown, label), height);
    if (line.size().width <= width) return line;
  }
  return {label, height};
}

images::Size TextLine::size() const {
  const double unit = height_ / kCapitalHeight;
  return {.width = std::llround(((end_ * kNarrowing) + (2 * kSideMargin)) * unit),
          .height = std::llround((kAscent + kDescent) * unit)};
}

void TextLine::draw(images::Image& image, int64_t left, int64_t top, Colour ink) const {
  const double unit = height_ / kCapitalHeight;
  const double radius = kPenWidth * unit / 2;
  // The lower edge of the letters lies between two rows of pixels, which keeps small text sharp.
  const double baseline = std::round((kAscent * unit) + radius) - radius;
  const auto place = [&](Point point) {
    return Point{.x = ((point.x * kNarrowing) + kSideMargin) * unit, .y = baseline - (point.y * unit)};
  };
  Coverage coverage{.size = size()};
  for (const Stroke& stroke : strokes_) {
    if (stroke.size() == 1) coverage.add_segment(place(stroke[0]), place(stroke[0]), 1.35 * radius);
    for (size_t i = 1; i < stroke.size(); ++i) {
      coverage.add_segment(place(stroke[i - 1]), place(stroke[i]), radius);
    }
  }
  for (int64_t i = 0; i < std::ssize(coverage.shares); ++i) {
    blend(image, left + (i % coverage.size.width), top + (i / coverage.size.width), ink, coverage.shares[i]);
  }
}

ClassName ClassName::of(int64_t label, std::span<const std::string> names) {
  if (label < 0 || label >= std::ssize(names)) return {.label = label};
  return {.label = label, .text = names[label], .is_shared = std::ranges::count(names, names[label]) > 1};
}

}  // namespace dtrain::drawing
