#include "script.hpp"

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <mutex>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain::standin {
namespace {

std::atomic<bool> stalls_forbidden = false;

}  // namespace

std::string env_variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

bool fault_fires(std::string_view kind) {
  static const std::string fault = env_variable("STANDIN_FAULT");
  static const std::vector<std::string_view> parts = split(fault, ":");
  static int64_t chances = 0;
  if (parts.empty() || parts[0] != kind) return false;
  return parts.size() == 1 || ++chances == parse_integer(parts[1]);
}

void write_trace(std::string_view kind, std::string_view what) {
  static const std::string folder = env_variable("STANDIN_TRACE");
  if (folder.empty()) return;
  static std::ofstream trace(fmt::format("{}/{}", folder, mpi::LaunchEnvironment::of_this_process().task()));
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  trace << kind << ' ' << what << '\n';
  // A test may kill the process after any line but a kernel's, so flush all the others.
  if (kind != "kernel" && kind != "node") trace.flush();
}

void trace_stall(std::string_view kind, std::string_view what) {
  write_trace(kind, what);
  if (stalls_forbidden) throw Error("test device: {} is a synchronizing operation ({}).", what, kind);
}

void forbid_stalls(bool forbidden) { stalls_forbidden = forbidden; }

}  // namespace dtrain::standin
