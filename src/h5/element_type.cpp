#include "dtrain/h5/element_type.hpp"

#include <bit>

namespace dtrain {
namespace {

uint32_t float_bits_of(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16U;
  const uint32_t magnitude = half & 0x7fffU;
  // Use the NaN bits that HDF5 produces, so that a dataset's fingerprint is the same whichever converts it.
  if (magnitude > 0x7c00U) return sign | 0x7fffffffU;
  if (magnitude == 0x7c00U) return sign | 0x7f800000U;
  if (magnitude < 0x0400U) return sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return sign | ((magnitude << 13U) + ((127U - 15U) << 23U));
}

}  // namespace

void widen_float16(std::span<std::byte> values) {
  // Go backwards, so that no value is overwritten before it is read.
  for (size_t i = values.size() / sizeof(float); i-- > 0;) {
    uint16_t half = 0;
    std::memcpy(&half, &values[i * sizeof half], sizeof half);
    const uint32_t bits = float_bits_of(half);
    std::memcpy(&values[i * sizeof bits], &bits, sizeof bits);
  }
}

int64_t size_of(ElementType element) {
  return dispatch_element_type(element, [](auto value) { return static_cast<int64_t>(sizeof value); });
}

std::string_view name_of(ElementType element) {
  constexpr std::array kNames = {"int8",   "uint8", "int16",  "uint16",  "int32",
                                 "uint32", "int64", "uint64", "float32", "float64"};
  return kNames.at(static_cast<size_t>(element));
}

}  // namespace dtrain
