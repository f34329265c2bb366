#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

/// Classifies characters as Python does, since dtrain's scores must equal those of sacreBLEU and jiwer.
namespace dtrain::metrics::unicode {

/// Decodes UTF-8. Each invalid byte becomes U+FFFD.
inline std::u32string decode(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(bytes, std::ssize(text), &character);
    characters.push_back(used > 0 ? static_cast<char32_t>(character) : U'\uFFFD');
    text.remove_prefix(std::max<utf8proc_ssize_t>(used, 1));
  }
  return characters;
}

inline std::string encode(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const auto used = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
    text.append(bytes.begin(), bytes.begin() + used);
  }
  return text;
}

inline bool is_space(char32_t character) {
  const utf8proc_property_t& property = *utf8proc_get_property(static_cast<utf8proc_int32_t>(character));
  return property.category == UTF8PROC_CATEGORY_ZS || property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B || property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

/// Returns the first letter of a character's Unicode general category, such as 'P' for punctuation.
inline char category(char32_t character) {
  return *utf8proc_category_string(static_cast<utf8proc_int32_t>(character));
}

}  // namespace dtrain::metrics::unicode
