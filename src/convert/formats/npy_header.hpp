#pragma once

#include <string>

#include "dtrain/shards/field.hpp"

namespace dtrain {

/// What the start of an .npy file says of its array.
struct NpyHeader {
  /// No header is longer.
  static constexpr int64_t kMostBytes = 1 << 14;

  /// `head` is the file's first bytes, and `size` all of its. Throws InputError that begins with `name`.
  static NpyHeader parse(std::string_view head, int64_t size, const std::string& name);

  int64_t offset = 0;
  int64_t samples = 0;
  /// As it is in memory.
  FieldLayout layout;
  /// The bytes of a number in the file, which for float16 are fewer.
  int64_t width = 1;
  bool swapped = false;
  bool by_columns = false;
};

}  // namespace dtrain
