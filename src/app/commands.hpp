#pragma once

#include "dtrain/config/settings.hpp"
#include "dtrain/mpi/world.hpp"

/// Each command takes the arguments after its name, and returns the exit status.
namespace dtrain::app {

using Arguments = std::span<const std::string>;

int train_command(Arguments arguments);
int plan_command(Arguments arguments);
int probe_command(Arguments arguments);
int report_command(Arguments arguments);
int doctor_command(Arguments arguments);
int eval_command(Arguments arguments);
int predict_command(Arguments arguments);
int export_command(Arguments arguments);
int inspect_command(Arguments arguments);
int keys_command(Arguments arguments);
int version_command(Arguments arguments);

/// Returns the versions of dtrain and its libraries, on one line.
std::string version_text();

/// Applies the arguments that are the command's `own` flags, and returns the rest, which describe a run.
std::vector<std::string> take_own_flags(Arguments arguments, const config::Keys& own);

/// Runs `body` on every rank between the start and the end of MPI. An error prints once, and ends all ranks.
int with_mpi(double timeout, const std::function<void(mpi::World&)>& body);

/// Prints the error, and records its cause for the Slurm job script, which decides whether to requeue.
void report_failure(const std::exception& error, const std::string& prefix = "");

/// Prints `text` only in the first process that srun or mpirun started. Returns the exit status 0.
int print_once(const std::string& text);

}  // namespace dtrain::app
