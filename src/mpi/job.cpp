#include "dtrain/mpi/job.hpp"

#include <unistd.h>

#include <array>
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

/// The signals that the program was started to ignore, as HUP is under nohup.
std::array<bool, NSIG> ignored_at_start{};

void note_ignored_signals() {
  for (int signal = 1; signal < NSIG; ++signal) ignored_at_start[signal] = handler_of(signal) == SIG_IGN;
}

/// The dynamic loader calls this before any library starts, since UCX then puts a handler of its own on HUP.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() = note_ignored_signals;

/// For each signal that `stop_if_sent` handles, the action to take if this process raised it itself.
std::array<struct sigaction, NSIG> own_actions{};

void stop_if_sent(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code <= 0 && info->si_pid != ::getpid()) {
    signal_flag = true;
  } else if (signal != SIGPIPE && signal != SIGXFSZ) {
    sigaction(signal, &own_actions[signal], nullptr);
    std::raise(signal);
  }
}

}  // namespace

void catch_signals() {
  const Handler stop = [](int) { signal_flag = true; };
  // A job script ignores TERM to outlive its job step, and the ranks inherit that.
  for (const int signal : {SIGUSR1, SIGTERM}) set_handler(signal, stop);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGUSR2, SIGXCPU}) {
    set_handler(signal, ignored_at_start[signal] ? SIG_IGN : stop);
  }
  // Profilers and libraries use the signals below, so they are taken only if nothing else handles them.
  std::vector<int> rare = {SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) rare.push_back(signal);
  for (const int signal : rare) {
    if (handler_of(signal) == SIG_DFL) set_handler(signal, stop);
  }
  // These are requests to stop only if another process sends them. Otherwise the first two leave a write to
  // fail with an error that names its file, and the rest are crashes.
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGABRT, SIGTRAP, SIGSYS}) {
    struct sigaction action{};
    action.sa_sigaction = stop_if_sent;
    action.sa_flags = SA_RESTART | SA_SIGINFO;
    struct sigaction before{};
    sigaction(signal, &action, &before);
    if (before.sa_sigaction != stop_if_sent) own_actions.at(signal) = before;
  }
  set_handler(SIGCONT, [](int) { early_notice = true; });
}

bool take_early_notice() { return early_notice.exchange(false); }
bool has_early_notice() { return early_notice; }

bool stop_signal_received() { return signal_flag; }

void write_note(std::string_view key, std::string_view value) {
  if (notes_path == nullptr) return;
  catch_exception(
      [&] { io::File(notes_path, io::File::Mode::append).write(fmt::format("{} {}\n", key, value)); });
}

}  // namespace dtrain::mpi::job
