#include "dtrain/mpi/job.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "dtrain/core/error.hpp"
#include "dtrain/core/files.hpp"

namespace dtrain::job {
namespace {

std::atomic<bool> signal_flag = false;

}  // namespace

void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { signal_flag = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool signalled() { return signal_flag; }

void note(std::string_view key, std::string_view value) {
  const char* path = std::getenv("DTRAIN_JOB_NOTES");
  if (path == nullptr) return;
  attempt([&] { File(path, File::Mode::append).write(fmt::format("{} {}\n", key, value)); });
}

}  // namespace dtrain::job
