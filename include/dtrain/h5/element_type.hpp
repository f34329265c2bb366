#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>

namespace dtrain {

/// The type of an array's elements in memory.
enum class ElementType : uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float32,
  float64
};

/// Calls the generic lambda `action` with a zero of the C++ type that `element` stands for.
template <class Action>
decltype(auto) dispatch_element_type(ElementType element, Action action) {
  using Zero =
      std::variant<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, float, double>;
  constexpr std::array<Zero, 10> kZeros = {int8_t{},   uint8_t{}, int16_t{},  uint16_t{}, int32_t{},
                                           uint32_t{}, int64_t{}, uint64_t{}, float{},    double{}};
  return std::visit(action, kZeros.at(static_cast<size_t>(element)));
}

constexpr bool is_float(ElementType element) {
  return element == ElementType::float32 || element == ElementType::float64;
}
int64_t size_of(ElementType element);
std::string_view name_of(ElementType element);

/// Converts float16 to float32 in place. On entry, the first half of `values` holds the float16 numbers.
void widen_float16(std::span<std::byte> values);

/// Converts `bytes`, an array of type `element`, to floating point. A cast to integers could overflow.
template <class Real>
  requires std::is_floating_point_v<Real>
void convert_elements(ElementType element, std::span<const std::byte> bytes, std::span<Real> out) {
  dispatch_element_type(element, [&](auto value) {
    for (size_t i = 0; i < out.size(); ++i) {
      std::memcpy(&value, bytes.data() + (i * sizeof value), sizeof value);
      out[i] = static_cast<Real>(value);
    }
  });
}

}  // namespace dtrain
