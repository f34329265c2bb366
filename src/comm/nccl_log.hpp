#pragma once

#include <mutex>
#include <string>

namespace dtrain::comm {

/// Redirects NCCL's one log per process to an in-memory file, since only the log says which transport NCCL
/// chose. A user who sets NCCL_DEBUG_FILE, or NCCL_DEBUG above WARN, keeps the log instead.
class NcclLog {
 public:
  /// The first call changes environment variables, so `set_nccl_environment` makes that call early.
  static NcclLog& get();

  /// Returns NCCL's log so far, or "" if the user has kept the log.
  [[nodiscard]] std::string text() const;
  /// With NCCL_DEBUG=WARN, prints the warnings that NCCL has logged since the last call. Thread-safe.
  void forward_warnings();

 private:
  NcclLog();

  std::string path_;
  bool wants_warnings_ = false;
  std::mutex mutex_;
  size_t forwarded_bytes_ = 0;
};

}  // namespace dtrain::comm
