#pragma once

#include <string>

#include "dtrain/shards/field.hpp"

namespace dtrain::convert {

/// The header of an .npy file, which gives the array's type, shape and order.
struct NpyHeader {
  /// Reading this many bytes is enough for any header that is accepted.
  static constexpr int64_t kMaxBytes = 1 << 14;

  /// `head` is the file's first bytes, and `size` its length. Throws InputError that begins with `name`.
  static NpyHeader parse(std::string_view head, int64_t size, const std::string& name);

  int64_t offset = 0;
  int64_t samples = 0;
  /// The layout of one sample after reading, when float16 has been widened to float32.
  FieldLayout layout;
  /// The size of one number in the file, which for float16 is less than its size in memory.
  int64_t item_size = 1;
  bool byte_swapped = false;
  bool fortran_order = false;
};

}  // namespace dtrain::convert
