#pragma once

#include <optional>

#include "dtrain/config/keys.hpp"

namespace dtrain {

struct BatchConfig {
  std::optional<int64_t> size;
  std::optional<int64_t> tokens;
  int64_t accumulate = 1;
  std::optional<int64_t> lanes;

  void declare(Keys& keys);

  /// One lane's batch, in the unit that was given.
  [[nodiscard]] int64_t budget() const { return tokens.value_or(size.value_or(0)); }
  [[nodiscard]] const char* unit() const { return tokens ? "token" : "sample"; }
};

struct BucketConfig {
  std::optional<int64_t> count;
  bool agree = true;

  void declare(Keys& keys);
};

}  // namespace dtrain
