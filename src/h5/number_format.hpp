#pragma once

#include <optional>
#include <span>

#include "dtrain/core/bytes.hpp"
#include "library.hpp"

namespace dtrain::h5 {

/// The size, byte order and precision of a dataset's stored numbers. It covers the common types, which dtrain
/// converts by itself so that the conversion does not hold the HDF5 lock.
class NumberFormat {
 public:
  /// Returns nullopt for an unusual type, such as a 12-bit integer. The caller must hold the HDF5 lock.
  static std::optional<NumberFormat> of(hid_t type, ElementType element) {
    const Handle base = base_type(type);
    NumberFormat format;
    format.stored_size_ = static_cast<int64_t>(H5Tget_size(base.get()));
    format.is_float16_ = element == ElementType::float32 && format.stored_size_ == 2;
    const Handle standard = format.is_float16_ ? float16_type() : Handle(H5Tcopy(native_type(element)));
    const H5T_order_t order = H5Tget_order(base.get());
    if (order != H5T_ORDER_LE && order != H5T_ORDER_BE) return std::nullopt;
    format.swapped_ = order != H5Tget_order(standard.get());
    H5Tset_order(standard.get(), order);
    if (H5Tequal(base.get(), standard.get()) <= 0) return std::nullopt;
    return format;
  }

  [[nodiscard]] int64_t stored_size() const { return stored_size_; }
  [[nodiscard]] bool is_as_in_memory() const { return !swapped_ && !is_float16_; }
  /// `values` is sized for the converted numbers. On entry, it begins with the numbers as they are stored.
  void convert_in_place(std::span<std::byte> values) const {
    if (swapped_ && stored_size_ == 2) swap_bytes(is_float16_ ? values.first(values.size() / 2) : values, 2);
    if (swapped_ && stored_size_ == 4) swap_bytes(values, 4);
    if (swapped_ && stored_size_ == 8) swap_bytes(values, 8);
    if (is_float16_) widen_float16(values);
  }

 private:
  /// Builds the float16 type, which HDF5 predefines only from version 1.14.4.
  static Handle float16_type() {
    Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
    H5Tset_fields(type.get(), /*spos=*/15, /*epos=*/10, /*esize=*/5, /*mpos=*/0, /*msize=*/10);
    H5Tset_size(type.get(), 2);
    H5Tset_ebias(type.get(), 15);
    return type;
  }

  int64_t stored_size_ = 1;
  bool swapped_ = false;
  bool is_float16_ = false;
};

}  // namespace dtrain::h5
