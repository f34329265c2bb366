#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "dtrain/io/files.hpp"
#include "dtrain/telemetry/phases.hpp"

namespace dtrain::telemetry {

/// One interval of a thread's time. It must stay trivially copyable, since ranks send it as raw bytes.
struct TraceEvent {
  /// The interval's start and end, in seconds from an instant that all ranks share.
  double begin = 0;
  double end = 0;
  int64_t step = 0;
  /// Thread 0 is the main thread, and loader threads count from 1.
  int32_t thread = 0;
  /// What the main thread was doing. Loader threads' events ignore this field.
  Phase phase = Phase::data;
};

/// Writes a trace in Chrome's JSON format, which Perfetto opens. Each rank appears as one process.
class TraceWriter {
 public:
  /// `origin` is subtracted from every event's times.
  TraceWriter(const fs::path& path, double origin);

  void add_rank(int rank, const std::string& host, std::span<const TraceEvent> events);
  /// Completes the trace. The file does not exist under its own name until then.
  void finish();

 private:
  io::AtomicFile atomic_file_;
  io::File file_;
  double origin_;
  bool empty_ = true;
};

}  // namespace dtrain::telemetry
