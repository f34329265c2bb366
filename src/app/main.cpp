
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "commands.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain::app {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
};

constexpr std::array<Command, 11> kCommands = {{{"train", train_command},
                                                {"plan", plan_command},
                                                {"probe", probe_command},
                                                {"report", report_command},
                                                {"doctor", doctor_command},
                                                {"eval", eval_command},
                                                {"predict", predict_command},
                                                {"export", export_command},
                                                {"inspect", inspect_command},
                                                {"keys", keys_command},
                                                {"--version", version_command}}};

int dispatch(Arguments arguments) {
  if (arguments.empty()) return train_command(arguments);
  const std::string& word = arguments.front();
  if (word == "help") return train_command(std::vector<std::string>{"--help"});
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == word) return command.run(arguments.subspan(1));
    names.emplace_back(command.name);
  }
  if (word.starts_with('-') || word.ends_with(".ini")) return train_command(arguments);
  throw InputError("unknown command {}.{} dtrain --help lists them all.", excerpt(word),
                   did_you_mean(word, names));
}

/// Exits without running LibTorch's static destructors, which take a quarter of a second. Exit handlers run
/// in reverse order, so every handler that is registered after this one still runs.
void skip_library_destructors() {
  on_exit(
      [](int status, void* /*unused*/) {
        std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
}

/// If a standard stream is closed, the next file to be opened would take its place, and be printed into.
void open_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

}  // namespace
}  // namespace dtrain::app

int main(int argc, char** argv) {
  dtrain::app::open_closed_streams();
  dtrain::app::skip_library_destructors();
  try {
    return dtrain::app::dispatch(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    // MPI is not running here, so only the launcher's first task prints the error. The others wait for it,
    // since a launcher kills every task when one exits.
    if (dtrain::mpi::LaunchEnvironment::of_this_process().task() == 0) {
      dtrain::app::report_failure(error);
    } else {
      std::this_thread::sleep_for(std::chrono::seconds(2));
    }
    return dtrain::exit_status(error);
  }
}
