#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace dtrain::mpi {

/// What srun or mpirun says about this process in environment variables. It can be read before MPI starts.
class LaunchEnvironment {
 public:
  explicit LaunchEnvironment(std::map<std::string, std::string> environment);
  static LaunchEnvironment of_this_process();

  /// The task number that the launcher gave this process; 0 without a launcher.
  [[nodiscard]] int64_t task() const;

  /// Throws InputError if srun started several tasks with no way for MPI to join them. Some MPI
  /// libraries abort in that case, so ask before starting MPI.
  void check_before_mpi() const;
  /// Throws InputError if the launcher started more tasks than MPI joined.
  void check_world_size(int64_t ranks) const;

  /// This node's name: Slurm's name for it under srun, or else the host name.
  [[nodiscard]] std::string host() const;
  /// When Slurm will end the job, in seconds since 1970.
  [[nodiscard]] std::optional<int64_t> end_time() const { return number("SLURM_JOB_END_TIME"); }
  [[nodiscard]] bool by_srun() const { return srun_tasks() > 0; }
  /// The index of this node within the job step (SLURM_NODEID), or nullopt if not under srun.
  [[nodiscard]] std::optional<int64_t> node() const;
  /// The cores that Slurm gave the job step on this node. Some sites do not bind tasks to these cores.
  [[nodiscard]] std::optional<int64_t> cores_on_node() const;
  /// The environment variable that shows that the job was given GPUs, as NAME=VALUE; nullopt if none does.
  [[nodiscard]] std::optional<std::string> gpu_allocation() const;
  /// Whether stdout ends up on a terminal. mpirun gives ranks a pseudo-terminal even if it writes to a file.
  [[nodiscard]] bool output_is_terminal() const;

 private:
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::optional<int64_t> number(const std::string& name) const;
  [[nodiscard]] bool by_mpirun() const;
  [[nodiscard]] int64_t srun_tasks() const;

  std::map<std::string, std::string> environment_;
};

/// Throws InputError unless the job's actual number of `nodes` equals `stated`, the value of --nodes.
void check_nodes(int64_t stated, int64_t nodes, int64_t ranks);

}  // namespace dtrain::mpi
