#pragma once

#include "dtrain/core/files.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/core/ticker.hpp"

namespace dtrain {

/// A JSON Lines file that is only appended to, a whole line at a time.
class EventLog {
 public:
  explicit EventLog(const fs::path& path) : file_(path, File::Mode::append) {}

  void write(const Json& event) { file_.write(to_line(event) + "\n"); }

 private:
  File file_;
};

/// Drops the lines about steps after `step`, which a resumed run takes again, and any line that was
/// cut short. Warnings and the starts and ends of launches stay. With `validation_due`, that of `step` itself
/// is taken again too.
void rewind_log(const fs::path& path, int64_t step, bool validation_due = false, const Pulse& pulse = [] {});

}  // namespace dtrain
