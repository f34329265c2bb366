#include "unicode.hpp"

#include <utf8proc.h>

#include <algorithm>

namespace dtrain::metrics::unicode {

std::u32string decode(std::string_view text) {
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

bool is_space(char32_t character) {
  const utf8proc_property_t& property = *utf8proc_get_property(static_cast<utf8proc_int32_t>(character));
  return property.category == UTF8PROC_CATEGORY_ZS || property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B || property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

char category(char32_t character) {
  return *utf8proc_category_string(static_cast<utf8proc_int32_t>(character));
}

}  // namespace dtrain::metrics::unicode
