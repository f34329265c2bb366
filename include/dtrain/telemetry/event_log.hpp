#pragma once

#include "dtrain/core/background.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::telemetry {

/// A JSON Lines file that is only appended to, a whole line at a time.
class EventLog {
 public:
  explicit EventLog(const fs::path& path) : file_(path, io::File::Mode::append) {}

  void write(const Json& event) { file_.write(to_json_line(event) + "\n"); }

 private:
  io::File file_;
};

/// Rewrites a log for a run that resumes at `step`. Drops any truncated line, and the events of later steps,
/// which will be repeated. Keeps warnings and each launch's start and end. With `validation_due`, also drops
/// the validation at `step` itself, which will be repeated too.
void rewind_log(
    const fs::path& path, int64_t step, bool validation_due = false,
    const ProgressCallback& on_progress = [] {});

}  // namespace dtrain::telemetry
