#include "dtrain/telemetry/event_log.hpp"

#include <fstream>

#include "dtrain/core/error.hpp"

namespace dtrain::telemetry {

void rewind_log(const fs::path& path, int64_t step, bool validation_due,
                const ProgressCallback& on_progress) {
  std::ifstream lines(path);
  if (!lines) return;
  io::AtomicFile replacement(path);
  std::ofstream kept(replacement.temporary());
  for (std::string line; std::getline(lines, line); on_progress()) {
    Json event;
    if (catch_exception([&] { event = parse_json(line); }) || !event.is_object()) continue;
    const Json kind = event.value("event", Json("step"));
    const bool of_a_step = kind == "step" || kind == "valid" || kind == "quick_valid" ||
                           kind == "early_stop" || kind == "checkpoint";
    const int64_t last_kept = kind == "valid" && validation_due ? step - 1 : step;
    const bool repeated = of_a_step && event.value("step", Json(0)) > last_kept;
    if (!repeated) kept << line << '\n';
  }
  kept.close();
  if (!kept) throw Error("cannot write {}: {}.", path.string(), errno_message());
  replacement.commit(on_progress);
}

}  // namespace dtrain::telemetry
