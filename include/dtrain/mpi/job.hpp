#pragma once

#include <string_view>

/// What passes between dtrain and the job around it, other than through MPI.
namespace dtrain::job {

/// From now on, USR1 and TERM only set the flag that `signalled` reads.
void catch_signals();
bool signalled();

/// Appends "KEY VALUE" to the file that DTRAIN_JOB_NOTES names, if any. A job script decides by these lines
/// whether to queue the job again. A note that cannot be written is left out.
void note(std::string_view key, std::string_view value);

}  // namespace dtrain::job
