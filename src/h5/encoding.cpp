#include "encoding.hpp"

#include "dtrain/core/bytes.hpp"

namespace dtrain::h5 {
namespace {

/// The library has no name for it before 1.14.4.
Handle half_type() {
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  H5Tset_fields(type.get(), /*spos=*/15, /*epos=*/10, /*esize=*/5, /*mpos=*/0, /*msize=*/10);
  H5Tset_size(type.get(), 2);
  H5Tset_ebias(type.get(), 15);
  return type;
}

}  // namespace

std::optional<Encoding> Encoding::of(hid_t type, Element element) {
  const Handle base = base_type(type);
  Encoding encoding;
  encoding.stored_size_ = static_cast<int64_t>(H5Tget_size(base.get()));
  encoding.half_ = element == Element::float32 && encoding.stored_size_ == 2;
  const Handle usual = encoding.half_ ? half_type() : Handle(H5Tcopy(native_type(element)));
  const H5T_order_t order = H5Tget_order(base.get());
  if (order != H5T_ORDER_LE && order != H5T_ORDER_BE) return std::nullopt;
  encoding.swapped_ = order != H5Tget_order(usual.get());
  H5Tset_order(usual.get(), order);
  if (H5Tequal(base.get(), usual.get()) <= 0) return std::nullopt;
  return encoding;
}

void Encoding::convert_in_place(std::span<std::byte> values) const {
  if (swapped_ && stored_size_ == 2) swap_bytes(half_ ? values.first(values.size() / 2) : values, 2);
  if (swapped_ && stored_size_ == 4) swap_bytes(values, 4);
  if (swapped_ && stored_size_ == 8) swap_bytes(values, 8);
  if (half_) widen_halves(values);
}

}  // namespace dtrain::h5
