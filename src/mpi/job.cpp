#include "dtrain/mpi/job.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "dtrain/core/error.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::mpi::job {
namespace {

std::atomic<bool> signal_flag = false;

}  // namespace

void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { signal_flag = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool stop_signal_received() { return signal_flag; }

void write_note(std::string_view key, std::string_view value) {
  const char* path = std::getenv("DTRAIN_JOB_NOTES");
  if (path == nullptr) return;
  catch_exception([&] { io::File(path, io::File::Mode::append).write(fmt::format("{} {}\n", key, value)); });
}

}  // namespace dtrain::mpi::job
