#pragma once

#include "drawing/canvas.hpp"
#include "drawing/glyphs.hpp"
#include "dtrain/drawing/drawing.hpp"

namespace dtrain::drawing {

/// One line of text, set in dtrain's font.
class TextLine {
 public:
  /// `height` is that of a capital letter, in pixels. A character that the font lacks becomes "?".
  TextLine(std::string_view text, int64_t height);
  /// Sets a class's name and then `suffix`, in at most `width` pixels if that can be done. A name that has to
  /// be changed or cut, or that another class has too, gets its label after it, as in "T? #5".
  static TextLine of_class(const ClassName& name, const std::string& suffix, int64_t height, int64_t width);

  /// The text that is drawn, with its accents as characters of their own.
  [[nodiscard]] const std::string& text() const { return text_; }
  /// The size includes a margin, and room for accents and descenders.
  [[nodiscard]] images::Size size() const;
  void draw(images::Image& image, int64_t left, int64_t top, Colour ink) const;

 private:
  void add_letter(std::string_view letter);
  /// Puts an accent on the last letter, or returns false if there is no room for it.
  bool add_accent(std::vector<Stroke> accent);

  double height_;
  std::string text_;
  /// Whether `text_` lacks something of the text that was given.
  bool is_changed_ = false;
  /// The strokes of the whole line, in the font's units, and how far they reach.
  std::vector<Stroke> strokes_;
  double end_ = 0;
  /// The last letter, where its strokes begin among all, and whether it has an accent above it.
  std::string letter_;
  size_t letter_begin_ = 0;
  bool has_top_accent_ = false;
};

}  // namespace dtrain::drawing
