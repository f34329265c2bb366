#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// STAND-INS, for tests alone: a device that is not a GPU, and NCCL calls that are not NCCL. They compute on
/// the CPU and sum over MPI, and hold dtrain to the rules of the real ones. A test directs them by:
///
///   CUDA_VISIBLE_DEVICES   the pretend GPUs, as "0,1"
///   STANDIN_TRACE          a folder, in which each rank notes its kernels, graphs, events, reads, waits and
///   NCCL calls STANDIN_MEMORY         the device's bytes STANDIN_FAULT          KIND or KIND:N, to strike at
///   the Nth chance; each kind is told where it strikes
namespace dtrain::standin {

std::string variable(const char* name, const char* otherwise = "");

/// Counts one chance for a fault of this kind to fire, and returns whether STANDIN_FAULT makes it fire now.
bool strikes(std::string_view kind);

/// Appends a line to this rank's file in the STANDIN_TRACE folder.
void note(std::string_view kind, std::string_view what);

/// Traces a "read" from the device or a "wait" for it. Throws if `forbid_stalls` has forbidden those.
void note_stall(std::string_view kind, std::string_view what);
void forbid_stalls(bool forbidden);

}  // namespace dtrain::standin
