#include "startup_guard.hpp"

#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/mpi/world.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {
namespace {

void report_early_stop() {
  mpi::job::write_note("cause", run::name_of(run::StopReason::signal));
  telemetry::Console(telemetry::Console::Style::lines)
      .line("stopped during start-up, on a signal. Nothing was trained or changed.");
}

}  // namespace

// The first task goes first, so that it alone speaks if every task has had the signal. The thread must not
// read the environment itself, since MPI changes that as it starts.
StartupGuard::StartupGuard()
    : patience_(mpi::LaunchEnvironment::of_this_process().task() == 0 ? 3 : 4),
      thread_([this] { return tick(); }) {}

bool StartupGuard::may_begin(const mpi::Group& group) {
  const bool stops = group.first_rank_where(mpi::job::stop_signal_received()).has_value();
  is_starting_ = false;
  if (stops && group.is_root()) report_early_stop();
  return !stops;
}

double StartupGuard::tick() {
  if (!is_starting_) return 3600;
  if (!mpi::job::stop_signal_received()) since_signal_.lap();
  if (since_signal_.seconds() > patience_) {
    report_early_stop();
    mpi::World::abort(0);
  }
  return 0.1;
}

}  // namespace dtrain::app
