#include "dtrain/telemetry/trace.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "dtrain/core/json.hpp"

namespace dtrain::telemetry {

TraceWriter::TraceWriter(const fs::path& path, double origin)
    : atomic_file_(path), file_(atomic_file_.temporary(), io::File::Mode::replace), origin_(origin) {
  file_.write(R"({"displayTimeUnit":"ms","traceEvents":[)");
}

void TraceWriter::add_rank(int rank, const std::string& host, std::span<const TraceEvent> events) {
  std::string text;
  // Perfetto treats id 0 as the idle process or thread, and needs thread ids to be unique across processes.
  constexpr int64_t kThreadsInARank = 1000;
  const int64_t process = (rank + 1) * kThreadsInARank;
  const auto add = [&](int64_t thread, const Json& fields) {
    Json event = {{"pid", process}, {"tid", process + thread}};
    event.update(fields);
    text += (std::exchange(empty_, false) ? "\n" : ",\n") + to_json_line(event);
  };
  const auto label = [&](int64_t thread, const char* what, const std::string& name) {
    add(thread, {{"ph", "M"}, {"name", what}, {"args", {{"name", name}}}});
  };
  label(0, "process_name", fmt::format("rank {} on {}", rank, host));
  std::set<int32_t> named;
  for (const TraceEvent& interval : events) {
    const bool is_main = interval.thread == 0;
    if (named.insert(interval.thread).second) {
      label(interval.thread, "thread_name", is_main ? "main" : fmt::format("loader {}", interval.thread));
    }
    // Round both ends to microseconds before subtracting, so that consecutive events never overlap.
    const int64_t begin = std::llround((interval.begin - origin_) * 1e6);
    add(interval.thread, {{"ph", "X"},
                          {"name", is_main ? name_of(interval.phase) : "load"},
                          {"ts", begin},
                          {"dur", std::llround((interval.end - origin_) * 1e6) - begin},
                          {"args", {{"step", interval.step}}}});
  }
  file_.write(text);
}

void TraceWriter::finish() {
  file_.write("\n]}\n");
  atomic_file_.commit();
}

}  // namespace dtrain::telemetry
