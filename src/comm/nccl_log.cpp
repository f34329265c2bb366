#include "comm/nccl_log.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cstdlib>

#include "dtrain/core/text.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::comm {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

NcclLog& NcclLog::get() {
  static NcclLog log;
  return log;
}

NcclLog::NcclLog() {
  const std::string level = lower_case(variable("NCCL_DEBUG"));
  if (level == "info" || level == "abort" || level == "trace" || !variable("NCCL_DEBUG_FILE").empty()) return;
  // NCCL writes to this file until the process exits, so the file is never closed.
  const int file = memfd_create("nccl-log", MFD_CLOEXEC);
  if (file < 0) return;
  path_ = fmt::format("/proc/self/fd/{}", file);
  wants_warnings_ = level == "warn";
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT", 1);
  setenv("NCCL_DEBUG_FILE", path_.c_str(), 1);
}

std::string NcclLog::text() const { return path_.empty() ? "" : io::read_file(path_); }

void NcclLog::forward_warnings() {
  if (!wants_warnings_) return;
  const std::scoped_lock lock(mutex_);
  const std::string log = text();
  for (const std::string_view line : split(std::string_view(log).substr(forwarded_bytes_), "\n")) {
    if (line.find(" NCCL WARN ") != std::string_view::npos) fmt::print(stderr, "{}\n", line);
  }
  forwarded_bytes_ = log.size();
}

}  // namespace dtrain::comm
