#pragma once

#include <cstdint>
#include <string>

#include "dtrain/core/json.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::telemetry {

/// Writes the TensorBoard event file of one launch.
class TensorBoardWriter {
 public:
  /// Starts a new file in `folder`, which tells TensorBoard to discard earlier files' data after `step`.
  TensorBoardWriter(const fs::path& folder, int64_t step);

  /// Writes the numbers in a `step`, `valid` or `quick_valid` event as scalars. Ignores other events.
  void write(const Json& event);

 private:
  void write_record(const std::string& event);

  io::File file_;
};

}  // namespace dtrain::telemetry
