#pragma once

#include <optional>
#include <span>

#include "library.hpp"

namespace dtrain::h5 {

/// The size, byte order and precision of a dataset's stored numbers. It covers the common types, which dtrain
/// converts by itself so that the conversion does not hold the HDF5 lock.
class NumberFormat {
 public:
  /// Returns nullopt for an unusual type, such as a 12-bit integer. The caller must hold the HDF5 lock.
  static std::optional<NumberFormat> of(hid_t type, ElementType element);

  [[nodiscard]] int64_t stored_size() const { return stored_size_; }
  [[nodiscard]] bool is_as_in_memory() const { return !swapped_ && !is_float16_; }
  /// `values` is sized for the converted numbers. On entry, it begins with the numbers as they are stored.
  void convert_in_place(std::span<std::byte> values) const;

 private:
  int64_t stored_size_ = 1;
  bool swapped_ = false;
  bool is_float16_ = false;
};

}  // namespace dtrain::h5
