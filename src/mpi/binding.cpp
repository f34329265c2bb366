#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "dtrain/mpi/world.hpp"

namespace dtrain::mpi {
namespace {

/// Returns an identifier that is the same for all hardware threads of one core.
std::string core_of(size_t cpu) {
  std::string siblings = std::to_string(cpu);
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
  return siblings;
}

}  // namespace

CpuBinding CpuBinding::of_this_rank(const Group& node) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int64_t> users(CPU_SETSIZE);
  for (size_t cpu = 0; cpu < users.size(); ++cpu) users[cpu] = CPU_ISSET(cpu, &mask) ? 1 : 0;
  node.all_reduce_sum(users);

  CpuBinding binding{.cpus = CPU_COUNT(&mask), .share = 0};
  std::set<std::string> cores;
  for (size_t cpu = 0; cpu < users.size(); ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    binding.share += 1.0 / static_cast<double>(users[cpu]);
    if (cores.size() < 2) cores.insert(core_of(cpu));
  }
  binding.one_core = cores.size() == 1;
  binding.unused = sysconf(_SC_NPROCESSORS_ONLN) - (std::ssize(users) - std::ranges::count(users, 0));
  return binding;
}

}  // namespace dtrain::mpi
