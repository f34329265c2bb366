#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dtrain::telemetry {

/// Prints lines to standard output. On a terminal, it also keeps a progress bar below them.
class Console {
 public:
  enum class Style : uint8_t { silent, lines, bar };

  explicit Console(Style style) : style_(style) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  [[nodiscard]] bool has_bar() const { return style_ == Style::bar; }
  void line(std::string_view text);
  /// Prints a warning to standard error, or to standard output if the style has a progress bar.
  void warning(std::string_view text);
  /// Redraws the progress bar. Does nothing unless the style is `bar`.
  void progress(double fraction, std::string_view caption);
  void remove_bar();

 private:
  Style style_;
  std::string bar_;
};

/// Returns a progress bar and its caption, at most `columns` characters wide.
std::string render_bar(double fraction, std::string_view caption, int columns);

/// Flushes standard output, and throws Error if any write failed. For commands whose output is their result.
void flush_stdout();

/// Prints "PROGRAM: error: MESSAGE" to standard error in a single write, so that no other output splits it.
void print_error(std::string_view program, std::string_view message);

/// Whether the output is a pipe or a terminal that nothing reads any longer.
bool output_is_closed();

}  // namespace dtrain::telemetry
