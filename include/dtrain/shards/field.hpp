#pragma once

#include <string>
#include <vector>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/checksum.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/h5/element_type.hpp"

namespace dtrain {

/// How one field of a shard is stored.
struct FieldLayout {
  /// If ragged, each sample has any number of rows of shape `shape`. Otherwise each has exactly one row.
  bool ragged = false;
  std::vector<int64_t> shape;
  ElementType element = ElementType::float32;
  /// Whether each sample holds the bytes of a JPEG or PNG file. This can be true only if `is_bytes()`.
  bool encoded = false;

  [[nodiscard]] int64_t row_bytes() const { return product(shape) * size_of(element); }
  [[nodiscard]] bool is_bytes() const { return ragged && element == ElementType::uint8 && row_bytes() == 1; }
  /// Whether fields with these two layouts can feed the same model. Axes of size 1 are ignored. So is the
  /// element type, except for uint8 in a fixed-shape input, since only that type is divided by 255.
  [[nodiscard]] bool is_compatible_with(const FieldLayout& other, bool is_input) const {
    const auto without_ones = [](std::vector<int64_t> axes) {
      std::erase(axes, 1);
      return axes;
    };
    const bool same_scale =
        !is_input || ragged || (element == ElementType::uint8) == (other.element == ElementType::uint8);
    return ragged == other.ragged && encoded == other.encoded &&
           without_ones(shape) == without_ones(other.shape) && same_scale;
  }
  /// Describes the layout for messages: "uint8 [28, 28, 1]", "ragged int32" or "encoded images".
  [[nodiscard]] std::string str() const {
    if (encoded) return "encoded images";
    return (ragged ? "ragged " : "") + std::string(name_of(element)) +
           (shape.empty() ? "" : " " + shape_text(shape));
  }
};

/// One field of one sample.
struct Value {
  ElementType element = ElementType::float32;
  std::vector<std::byte> bytes;

  [[nodiscard]] int64_t size() const { return std::ssize(bytes) / size_of(element); }

  [[nodiscard]] std::vector<double> numbers() const {
    std::vector<double> out(size());
    convert_elements(element, bytes, std::span(out));
    return out;
  }
};

}  // namespace dtrain
