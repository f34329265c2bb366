#include <algorithm>
#include <thread>

#include "commands.hpp"
#include "dtrain/core/checksum.hpp"
#include "dtrain/core/files.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {
namespace {

void check_same_build(const Group& group) {
  if (group.size() == 1) return;
  std::string mine;
  group.together([&] {
    const std::string program = read_file("/proc/self/exe");
    mine = fmt::format("{:08x}", checksum(std::as_bytes(std::span(program))));
  });
  const std::string first = group.broadcast(mine);
  group.together([&] {
    if (mine == first) return;
    throw InputError(
        "{} on {} is another build of dtrain than rank 0's (checksum {}, against {}). Start the same program "
        "on every node.",
        fs::read_symlink("/proc/self/exe").string(), group.activity().host(), mine, first);
  });
}

}  // namespace

void report_failure(const std::exception& error, const std::string& prefix) {
  print_error("dtrain", prefix + message_of(error));
  job::note("cause", cause_of(error));
}

int with_mpi(double timeout, const std::function<void(World&)>& body) {
  const Launch launch = Launch::of_this_process();
  launch.check_before_mpi();
  World world(timeout, [](const Error& error) { report_failure(error); });
  const Group& group = world.all();
  launch.check_world_size(group.size());
  try {
    check_same_build(group);
    body(world);
    return 0;
  } catch (const SharedError& error) {
    if (group.is_root()) report_failure(error);
    // The launcher kills the rest when one exits, so none may before the message is out.
    group.together([] {});
    return exit_status(error);
  } catch (const std::exception& error) {
    // The ranks cannot agree on who speaks. So the lowest goes first, and its abort silences the rest.
    for (int tenths = 20 * std::min(group.rank(), 3); tenths > 0; --tenths) {
      group.activity().pulse();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    report_failure(error, group.size() == 1 ? "" : fmt::format("on rank {}: ", group.rank()));
    if (group.size() > 1) World::abort(exit_status(error));
    return exit_status(error);
  }
}

}  // namespace dtrain::app
