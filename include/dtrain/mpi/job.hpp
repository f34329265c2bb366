#pragma once

#include <string_view>

/// Communication with the batch job that runs dtrain: signals from Slurm, and notes for the job script.
namespace dtrain::mpi::job {

/// Makes each signal that would end the process only set the flag that `stop_signal_received` reads. A signal
/// that the process was started to ignore, as nohup does with HUP, stays ignored. Call it again once MPI has
/// started, since MPI's libraries install handlers of their own.
void catch_signals();
bool stop_signal_received();

/// Whether CONT has come since the last call. Slurm and mpirun send it ahead of TERM and KILL, so it is the
/// earliest notice that a job may be about to end.
bool take_early_notice();
/// Whether `take_early_notice` would return true.
bool has_early_notice();

/// Appends the line "KEY VALUE" to the file that DTRAIN_JOB_NOTES names, if that variable is set. The job
/// script reads these lines to decide whether to requeue the job. A failure to write is ignored.
void write_note(std::string_view key, std::string_view value);

}  // namespace dtrain::mpi::job
