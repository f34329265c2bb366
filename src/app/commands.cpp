#include "commands.hpp"

#include <algorithm>

#include "dtrain/core/checksum.hpp"
#include "dtrain/mpi/job.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {
namespace {

void check_same_build(const mpi::Group& group) {
  if (group.size() == 1) return;
  std::string mine;
  group.run_on_all([&] {
    const std::string program = io::read_file("/proc/self/exe");
    mine = fmt::format("{:08x}", checksum(std::as_bytes(std::span(program))));
  });
  const std::string first = group.broadcast(mine);
  group.run_on_all([&] {
    if (mine == first) return;
    throw InputError(
        "{} on {} is another build of dtrain than rank 0's (checksum {}, against {}). Start the same program "
        "on every node.",
        fs::read_symlink("/proc/self/exe").string(), group.rank_status().host(), mine, first);
  });
}

}  // namespace

std::vector<std::string> take_own_flags(Arguments arguments, const config::Keys& own) {
  std::vector<std::string> mine;
  std::vector<std::string> rest;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const std::string flag = word->substr(0, word->find('='));
    const auto key =
        std::ranges::find_if(own.all(), [&](const config::Key& one) { return flag == "--" + one.name; });
    (key == own.all().end() ? rest : mine).push_back(*word);
    if (key != own.all().end() && key->takes_value && flag == *word && word + 1 != arguments.end()) {
      mine.push_back(*++word);
    }
  }
  own.apply(config::parse_command_line(mine, own).settings);
  return rest;
}

int print_once(const std::string& text) {
  if (mpi::LaunchEnvironment::of_this_process().task() == 0) fmt::print("{}", text);
  return 0;
}

void report_failure(const std::exception& error, const std::string& prefix) {
  telemetry::print_error("dtrain", prefix + message_of(error));
  mpi::job::write_note("cause", cause_of(error));
}

int with_mpi(double timeout, const std::function<void(mpi::World&)>& body) {
  const mpi::LaunchEnvironment launch = mpi::LaunchEnvironment::of_this_process();
  launch.check_before_mpi();
  mpi::World world(timeout, [](const Error& error) { report_failure(error); });
  const mpi::Group& group = world.all();
  launch.check_world_size(group.size());
  try {
    check_same_build(group);
    body(world);
    return 0;
  } catch (const mpi::SharedError& error) {
    if (group.is_root()) report_failure(error);
    // Wait until rank 0 has printed the error, since the launcher kills all ranks when one exits.
    group.run_on_all([] {});
    return exit_status(error);
  } catch (const std::exception& error) {
    // Only some ranks may have failed, so they cannot agree on which prints the error. Higher ranks wait
    // longer, so that the lowest prints first and its abort silences the rest.
    for (int tenths = 20 * std::min(group.rank(), 3); tenths > 0; --tenths) {
      group.rank_status().report_progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    report_failure(error, group.size() == 1 ? "" : fmt::format("on rank {}: ", group.rank()));
    if (group.size() > 1) mpi::World::abort(exit_status(error));
    return exit_status(error);
  }
}

}  // namespace dtrain::app
