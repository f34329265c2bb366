#include "dtrain/mpi/job.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::mpi::job {
namespace {

std::atomic<bool> signal_flag = false;
std::atomic<bool> early_notice = false;

/// It is read before any thread starts, since reading the environment races with MPI's changes to it.
const char* const notes_path = std::getenv("DTRAIN_JOB_NOTES");

using Handler = void (*)(int);

Handler handler_of(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

void set_handler(int signal, Handler handler) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void catch_signals() {
  const Handler stop = [](int) { signal_flag = true; };
  // A job script ignores TERM to outlive its job step, and the ranks inherit that.
  for (const int signal : {SIGUSR1, SIGTERM}) set_handler(signal, stop);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGUSR2, SIGXCPU}) {
    if (handler_of(signal) != SIG_IGN) set_handler(signal, stop);
  }
  // Profilers and libraries use the signals below, so they are taken only if nothing else handles them.
  std::vector<int> rare = {SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) rare.push_back(signal);
  for (const int signal : rare) {
    if (handler_of(signal) == SIG_DFL) set_handler(signal, stop);
  }
  // With these two caught, the write that raised them fails with an error that names its file.
  for (const int signal : {SIGPIPE, SIGXFSZ}) set_handler(signal, [](int) {});
  set_handler(SIGCONT, [](int) { early_notice = true; });
}

bool take_early_notice() { return early_notice.exchange(false); }

bool stop_signal_received() { return signal_flag; }

void write_note(std::string_view key, std::string_view value) {
  if (notes_path == nullptr) return;
  catch_exception(
      [&] { io::File(notes_path, io::File::Mode::append).write(fmt::format("{} {}\n", key, value)); });
}

}  // namespace dtrain::mpi::job
