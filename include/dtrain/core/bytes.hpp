#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace dtrain {

template <class T>
  requires std::is_trivially_copyable_v<T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// The bytes of the elements of a contiguous container, such as a string or a vector.
template <class Elements>
std::span<const std::byte> bytes_of_elements(const Elements& elements) {
  return std::as_bytes(std::span(elements));
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Reverses the byte order of each `width`-byte number, in place.
inline void swap_bytes(std::span<std::byte> numbers, int64_t width) {
  for (auto number = numbers.begin(); width > 1 && number != numbers.end(); number += width) {
    std::reverse(number, number + width);
  }
}

}  // namespace dtrain
