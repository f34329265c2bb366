#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace dtrain {

/// What the launcher says about this process, read from the environment. MPI is not needed for it.
class Launch {
 public:
  explicit Launch(std::map<std::string, std::string> environment);
  static Launch of_this_process();

  /// The task number that the launcher gave this process; 0 without a launcher.
  [[nodiscard]] int64_t task() const;

  /// Throws InputError if srun started several tasks with no way for MPI to join them. Some MPI
  /// libraries abort in that case, so ask before starting MPI.
  void check_before_mpi() const;
  /// Throws InputError if the launcher started more tasks than MPI joined.
  void check_world_size(int64_t ranks) const;

  /// This node's name: Slurm's for it, where there is one.
  [[nodiscard]] std::string host() const;
  /// When Slurm will end the job, in seconds since 1970.
  [[nodiscard]] std::optional<int64_t> end_time() const { return number("SLURM_JOB_END_TIME"); }
  [[nodiscard]] bool by_srun() const { return srun_tasks() > 0; }
  /// The place of this task's node in its step, under srun.
  [[nodiscard]] std::optional<int64_t> node() const;
  /// The cores that Slurm gave this task's step on its node. A site need not bind tasks to them.
  [[nodiscard]] std::optional<int64_t> cores_on_node() const;
  /// The variable by which the job was given GPUs, as NAME=VALUE.
  [[nodiscard]] std::optional<std::string> gpu_grant() const;
  /// Whether standard output ends up on a terminal. mpirun gives ranks one even when it writes to a file.
  [[nodiscard]] bool output_is_terminal() const;

 private:
  [[nodiscard]] std::optional<int64_t> number(const std::string& name) const;
  [[nodiscard]] bool by_mpirun() const;
  [[nodiscard]] int64_t srun_tasks() const;

  std::map<std::string, std::string> environment_;
};

/// Throws InputError unless the launch spans the nodes that --nodes stated.
void check_nodes(int64_t stated, int64_t nodes, int64_t ranks);

}  // namespace dtrain
