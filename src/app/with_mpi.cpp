#include <algorithm>
#include <thread>

#include "commands.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {

int with_mpi(const std::function<void(World&)>& body) {
  const Launch launch = Launch::of_this_process();
  launch.check_before_mpi();
  World world;
  const Group& group = world.all();
  launch.check_world_size(group.size());
  try {
    body(world);
    return 0;
  } catch (const SharedError& error) {
    if (group.is_root()) print_error("dtrain", error.what());
    // The launcher kills the rest when one exits, so none may before the message is out.
    group.together([] {});
    return error.status();
  } catch (const std::exception& error) {
    // The ranks cannot agree on who speaks. So the lowest goes first, and its abort silences the rest.
    std::this_thread::sleep_for(std::chrono::seconds(2 * std::min(group.rank(), 3)));
    print_error("dtrain",
                (group.size() == 1 ? "" : fmt::format("on rank {}: ", group.rank())) + message_of(error));
    if (group.size() > 1) World::abort(exit_status(error));
    return exit_status(error);
  }
}

int print_once(const std::string& text) {
  if (Launch::of_this_process().task() == 0) fmt::print("{}", text);
  return 0;
}

}  // namespace dtrain::app
