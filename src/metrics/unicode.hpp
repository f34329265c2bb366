#pragma once

#include <string>
#include <string_view>

/// Classifies characters as Python does, since dtrain's scores must equal those of sacreBLEU and jiwer.
namespace dtrain::metrics::unicode {

/// Decodes UTF-8. Each invalid byte becomes U+FFFD.
std::u32string decode(std::string_view text);

bool is_space(char32_t character);
/// Returns the first letter of a character's Unicode general category, such as 'P' for punctuation.
char category(char32_t character);

}  // namespace dtrain::metrics::unicode
