#include "dtrain/core/units.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace dtrain {

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  const int64_t sign = number < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > sign; at -= 3) text.insert(at, ",");
  return text;
}

std::string pluralize(int64_t number, std::string_view noun) {
  const bool takes_es = noun.ends_with("s") || noun.ends_with("ch") || noun.ends_with("x");
  const std::string_view plural = takes_es ? "es" : "s";
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : plural);
}

std::string duration_text(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f}s", seconds);
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string bytes_text(int64_t bytes) {
  if (bytes < 1000) return pluralize(bytes, "byte");
  auto amount = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGTPE";
  for (; amount >= 999.95; prefixes.remove_prefix(1)) amount /= 1000;
  return fmt::format("{:.1f} {}B", amount, prefixes.front());
}

std::string shape_text(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace dtrain
