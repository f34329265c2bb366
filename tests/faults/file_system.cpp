// A library for LD_PRELOAD that gives the local disk the faults of a cluster's file system.
//
//   FAULT_NO_LOCKS   if set, flock is not supported
//   FAULT_PATH       the faults below apply only to reads and writes of files whose path contains this text
//   FAULT_BYTES      the faults below apply only to reads and writes of at least this many bytes
//   FAULT_EIO        while this file exists, each read fails with an I/O error
//   FAULT_FULL       while this file exists, each write fails for lack of space
//   FAULT_DELAY_MS   each read or write is delayed by this many milliseconds
//   FAULT_GATE       while this file exists, each read or write blocks, and creates the file GATE.reached
//   FAULT_RENAME     "N SIGNAL": the Nth rename to a path that contains FAULT_PATH first raises this signal,
//   or
//                    fails with an I/O error if the signal is 0

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <thread>

namespace {

std::string setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : value;
}

/// Applies the configured delay and gate to one read or write. Returns whether FAULT_PATH and FAULT_BYTES
/// select it.
bool apply_faults(int descriptor, size_t bytes) {
  const std::string part = setting("FAULT_PATH");
  if (part.empty() || bytes < std::stoul(setting("FAULT_BYTES", "0"))) return false;
  std::error_code unknown;
  const std::string path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), unknown);
  if (path.find(part) == std::string::npos) return false;
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(setting("FAULT_DELAY_MS", "0"))));
  for (const std::string gate = setting("FAULT_GATE"); access(gate.c_str(), F_OK) == 0; usleep(10000)) {
    close(creat((gate + ".reached").c_str(), 0666));
  }
  return true;
}

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// The C library's headers have reserved names for these parameters.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int flock(int descriptor, int operation) noexcept {
  if (std::getenv("FAULT_NO_LOCKS") == nullptr) return real<int(int, int)>("flock")(descriptor, operation);
  errno = ENOLCK;
  return -1;
}

int rename(const char* from, const char* to) noexcept {
  static std::atomic<int> renames = 0;
  int faulty = 0;
  int signal = 0;
  std::istringstream(setting("FAULT_RENAME")) >> faulty >> signal;
  if (std::string(to).find(setting("FAULT_PATH")) != std::string::npos && ++renames == faulty) {
    errno = EIO;
    if (signal == 0) return -1;
    std::raise(signal);
  }
  return real<int(const char*, const char*)>("rename")(from, to);
}

ssize_t pread(int descriptor, void* data, size_t bytes, off_t offset) {
  if (apply_faults(descriptor, bytes) && access(setting("FAULT_EIO").c_str(), F_OK) == 0) {
    errno = EIO;
    return -1;
  }
  return real<ssize_t(int, void*, size_t, off_t)>("pread")(descriptor, data, bytes, offset);
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  if (apply_faults(descriptor, bytes) && access(setting("FAULT_FULL").c_str(), F_OK) == 0) {
    errno = ENOSPC;
    return -1;
  }
  return real<ssize_t(int, const void*, size_t, off_t)>("pwrite")(descriptor, data, bytes, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
