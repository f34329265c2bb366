#include "dtrain/mpi/launch.hpp"

#include <unistd.h>

#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/io/files.hpp"
#include "dtrain/mpi/world.hpp"

namespace dtrain::mpi {
namespace {

/// Returns the plug-in of srun's that this build's MPI needs, as slurm/job/mpi.sh chooses it.
const char* srun_plugin() {
  const std::string library = World::library_version();
  if (library.find("CRAY") != std::string::npos) return "cray_shasta";
  return library.starts_with("Open MPI") ? "pmix" : "pmi2";
}

InputError tasks_not_joined(int64_t tasks) {
  return InputError(
      "srun started {} tasks, but MPI cannot join them, so each would train alone. Start them with "
      "`srun --mpi={}` (`srun --mpi=list` shows what this cluster has), or with mpirun inside the job.",
      tasks, srun_plugin());
}

}  // namespace

LaunchEnvironment::LaunchEnvironment(std::map<std::string, std::string> environment)
    : environment_(std::move(environment)) {}

LaunchEnvironment LaunchEnvironment::of_this_process() {
  std::map<std::string, std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string pair = *entry;
    const size_t equals = pair.find('=');
    if (equals != std::string::npos) environment[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return LaunchEnvironment(std::move(environment));
}

int64_t LaunchEnvironment::task() const {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    if (const auto task = number(name)) return *task;
  }
  return 0;
}

void LaunchEnvironment::check_before_mpi() const {
  const bool has_pmi = std::ranges::any_of(environment_, [](const auto& variable) {
    const std::string& name = variable.first;
    return name == "PMIX_RANK" || name.starts_with("PMI_") || name.starts_with("PALS_");
  });
  if (srun_tasks() > 1 && !has_pmi) throw tasks_not_joined(srun_tasks());
}

void LaunchEnvironment::check_world_size(int64_t ranks) const {
  if (srun_tasks() > ranks) throw tasks_not_joined(srun_tasks());
  const int64_t started = number("OMPI_COMM_WORLD_SIZE").value_or(number("PMI_SIZE").value_or(0));
  if (started > ranks) {
    throw InputError(
        "the launcher started {} ranks, but MPI joined {}: it belongs to another MPI than the one dtrain "
        "was built with. Run `. tools/activate.sh`, or load the module that you built with.",
        started, ranks);
  }
}

std::string LaunchEnvironment::host() const {
  return by_srun() ? text("SLURMD_NODENAME").value_or(io::host_name()) : io::host_name();
}

std::optional<int64_t> LaunchEnvironment::node() const {
  return by_srun() ? number("SLURM_NODEID") : std::nullopt;
}

std::optional<int64_t> LaunchEnvironment::cores_on_node() const {
  return by_srun() ? number("SLURM_CPUS_ON_NODE") : std::nullopt;
}

std::optional<std::string> LaunchEnvironment::gpu_allocation() const {
  for (const char* name :
       {"SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"}) {
    const std::string value = text(name).value_or("");
    const bool is_count = std::string_view(name) == "SLURM_GPUS_ON_NODE";
    const bool none = value.empty() || value == "-1" || value == "NoDevFiles" || (is_count && value == "0");
    if (!none) return fmt::format("{}={}", name, value);
  }
  return std::nullopt;
}

bool LaunchEnvironment::output_is_terminal() const {
  if (isatty(STDOUT_FILENO) == 0 || text("TERM") == "dumb") return false;
  if (!by_mpirun()) return true;
  std::error_code unreadable;
  const std::string output = fs::read_symlink(fmt::format("/proc/{}/fd/1", getppid()), unreadable);
  // If the parent has our own terminal, it is a wrapper script, and shows nothing about mpirun's output.
  return (output.starts_with("/dev/pts/") || output.starts_with("/dev/tty")) &&
         output != fs::read_symlink("/proc/self/fd/1", unreadable);
}

std::optional<std::string> LaunchEnvironment::text(const std::string& name) const {
  return environment_.contains(name) ? std::optional(environment_.at(name)) : std::nullopt;
}

std::optional<int64_t> LaunchEnvironment::number(const std::string& name) const {
  return parse_integer(text(name).value_or(""));
}

bool LaunchEnvironment::by_mpirun() const {
  return environment_.contains("OMPI_COMM_WORLD_SIZE") || environment_.contains("MPI_LOCALNRANKS");
}

int64_t LaunchEnvironment::srun_tasks() const {
  // Inside a job, mpirun starts its daemons with srun, so its ranks inherit step variables that do not apply.
  return by_mpirun() ? 0 : number("SLURM_STEP_NUM_TASKS").value_or(0);
}

void check_nodes(int64_t stated, int64_t nodes, int64_t ranks) {
  if (stated == nodes) return;
  throw InputError(
      "--nodes {0} was given, but this launch has {1} on {2}. The flag only checks the launch: ask for "
      "the nodes with `srun --nodes {0}` or `sbatch --nodes {0} slurm/train.sh`, or give --nodes {3}.",
      stated, pluralize(ranks, "rank"), pluralize(nodes, "node"), nodes);
}

}  // namespace dtrain::mpi
