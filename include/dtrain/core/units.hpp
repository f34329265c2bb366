#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dtrain {

/// The frame rate of log-mel audio features.
constexpr int64_t kFramesPerSecond = 100;

/// Formats a number for a message, as in "12,345".
std::string with_commas(int64_t number);
/// Formats a count, as in "1 rank", "2,048 ranks".
std::string pluralize(int64_t number, std::string_view noun);
/// Formats a time, as in "0.4s", "42s", "3m05s", "2h07m".
std::string duration_text(double seconds);
/// Formats a size, as in "512 bytes", "1.5 MB", "40.2 GB".
std::string bytes_text(int64_t bytes);
/// Formats a shape, as in "[28, 28, 1]".
std::string shape_text(std::span<const int64_t> shape);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  [[nodiscard]] double started_after(const Stopwatch& other) const {
    return std::chrono::duration<double>(start_ - other.start_).count();
  }

  /// Returns the seconds so far, and restarts the stopwatch from that same instant.
  double lap() {
    const Clock::time_point before = start_;
    start_ = Clock::now();
    return std::chrono::duration<double>(start_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace dtrain
