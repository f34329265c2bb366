#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "dtrain/core/text_table.hpp"

namespace dtrain::report::page {

/// Text that is already HTML. `html` inserts it as it is, and escapes every other string.
struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

std::string escaped(std::string_view text);

template <class T>
auto as_markup(const T& value) {
  if constexpr (std::is_same_v<T, Html>) {
    return std::string_view(value.markup);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return escaped(value);
  }
}

/// Formats HTML, escaping the values. `pattern` is not escaped, so it must be a literal and never user text.
template <class... Values>
Html html(const char* pattern, const Values&... values) {
  return {fmt::format(fmt::runtime(pattern), as_markup(values)...)};
}

Html table_of(const TextTable& table);
/// Returns an <li> for a chart's legend. `colour` is the number of one of style.css's colour classes.
Html legend_entry(int colour, std::string_view name);

/// The first kColours series each get a colour, numbered from 0. All later series share one grey.
constexpr int kColours = 8;

/// Returns the text of style.css, which the build embeds in the program.
std::string_view style();

}  // namespace dtrain::report::page
