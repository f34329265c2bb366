#include "dtrain/h5/element.hpp"

#include <array>

namespace dtrain {

int64_t size_of(Element element) {
  return with_type(element, [](auto value) { return static_cast<int64_t>(sizeof value); });
}

std::string_view name_of(Element element) {
  constexpr std::array kNames = {"int8",   "uint8", "int16",  "uint16",  "int32",
                                 "uint32", "int64", "uint64", "float32", "float64"};
  return kNames.at(static_cast<size_t>(element));
}

}  // namespace dtrain
