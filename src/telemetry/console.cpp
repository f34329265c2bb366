#include "dtrain/telemetry/console.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::telemetry {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::atomic<bool> reader_is_gone = false;

void put(std::FILE* stream, std::string_view text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if ((std::fflush(stream) != 0 || !written) && errno == EPIPE) reader_is_gone = true;
}

int terminal_columns() {
  // The pseudo-terminal that mpirun gives a rank reports a width of 0, so assume 80 columns there.
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Console::~Console() { remove_bar(); }

void Console::line(std::string_view text) {
  if (style_ == Style::silent) return;
  put(stdout, fmt::format("{}{}\n{}", bar_.empty() ? "" : kEraseLine, printable(text), bar_));
}

void Console::warning(std::string_view text) {
  if (style_ == Style::silent) return;
  // mpirun may reorder standard output and standard error, which would print the warning inside the bar.
  if (has_bar()) return line(fmt::format("warning: {}", text));
  put(stderr, fmt::format("warning: {}\n", printable(text)));
}

void Console::progress(double fraction, std::string_view caption) {
  if (!has_bar()) return;
  bar_ = render_bar(fraction, caption, terminal_columns() - 1);
  put(stdout, std::string(kEraseLine) + bar_);
}

void Console::remove_bar() {
  if (!bar_.empty()) put(stdout, kEraseLine);
  bar_.clear();
}

std::string render_bar(double fraction, std::string_view caption, int columns) {
  fraction = std::clamp(fraction, 0.0, 1.0);
  std::string text = fmt::format("{:3}% {}", static_cast<int>(fraction * 100), caption);
  const int room = columns - static_cast<int>(text.size()) - 3;
  if (room < 5) return text.substr(0, std::max(columns, 0));
  // The bar's width is a multiple of five, so that it does not jitter as the caption's numbers change width.
  const int width = std::min(room / 5 * 5, 30);
  const int done = static_cast<int>(fraction * width);
  return fmt::format("[{}{}] {}", std::string(done, '#'), std::string(width - done, '.'), text);
}

bool output_is_closed() {
  pollfd output{.fd = STDOUT_FILENO};
  return reader_is_gone || (::poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0);
}

void flush_stdout() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Error("cannot write the output. Check the free space.");
  }
}

void print_error(std::string_view program, std::string_view message) {
  put(stderr, fmt::format("{}: error: {}\n", program, printable(message)));
}

}  // namespace dtrain::telemetry
