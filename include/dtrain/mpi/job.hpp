#pragma once

#include <string_view>

/// Communication with the batch job that runs dtrain: signals from Slurm, and notes for the job script.
namespace dtrain::mpi::job {

/// Makes SIGUSR1 and SIGTERM only set the flag that `stop_signal_received` reads, and not end the process.
void catch_signals();
bool stop_signal_received();

/// Appends the line "KEY VALUE" to the file that DTRAIN_JOB_NOTES names, if that variable is set. The job
/// script reads these lines to decide whether to requeue the job. A failure to write is ignored.
void write_note(std::string_view key, std::string_view value);

}  // namespace dtrain::mpi::job
