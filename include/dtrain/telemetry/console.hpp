#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dtrain {

/// Standard output: plain lines, and on a terminal a progress bar that stays below them.
class Console {
 public:
  enum class Style : uint8_t { silent, lines, bar };

  explicit Console(Style style) : style_(style) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  [[nodiscard]] bool has_bar() const { return style_ == Style::bar; }
  void line(std::string_view text);
  /// Goes to standard error.
  void warning(std::string_view text);
  /// Draws the bar, where there is one.
  void progress(double fraction, std::string_view caption);
  void remove_bar();

 private:
  Style style_;
  std::string bar_;
};

/// A bar and its caption, in at most `columns` columns.
std::string render_bar(double fraction, std::string_view caption, int columns);

/// Throws Error if anything written to standard output was lost. For commands whose output is their result.
void check_output();

/// Writes "PROGRAM: error: MESSAGE" to standard error in one piece.
void print_error(std::string_view program, std::string_view message);

}  // namespace dtrain
