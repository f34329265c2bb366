#pragma once

#include <cstdint>
#include <string>

#include "dtrain/core/files.hpp"
#include "dtrain/core/json.hpp"

namespace dtrain {

/// Writes the TensorBoard event file of one launch.
class TensorBoard {
 public:
  /// Starts a new file in `folder`, which tells TensorBoard to discard earlier files' data after `step`.
  TensorBoard(const fs::path& folder, int64_t step);

  /// Writes the numbers in a `step`, `valid` or `quick_valid` event as scalars. Ignores other events.
  void write(const Json& event);

 private:
  void write_record(const std::string& event);

  File file_;
};

}  // namespace dtrain
