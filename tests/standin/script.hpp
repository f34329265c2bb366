#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// STAND-INS, for tests only: a simulated GPU (the "test device") and a fake NCCL. They compute on the CPU,
/// all-reduce over MPI, and throw if dtrain breaks a rule of the real ones. These variables control them:
/// - CUDA_VISIBLE_DEVICES lists the simulated GPUs, as in "0,1".
/// - STANDIN_TRACE is a folder where each rank logs its kernels, graphs, events, reads, waits and NCCL calls.
/// - STANDIN_MEMORY is the device's memory in bytes.
/// - STANDIN_FAULT is KIND, to inject that fault at every chance, or KIND:N for the Nth chance only. Each
///   kind is described where `fault_fires` tests for it.
namespace dtrain::standin {

std::string env_variable(const char* name, const char* otherwise = "");

/// Counts one chance for a fault of this kind to fire, and returns whether STANDIN_FAULT makes it fire now.
bool fault_fires(std::string_view kind);

/// Appends a line to this rank's file in the STANDIN_TRACE folder.
void write_trace(std::string_view kind, std::string_view what);

/// Traces a "read" from the device or a "wait" for it. Throws if `forbid_stalls` has forbidden those.
void trace_stall(std::string_view kind, std::string_view what);
void forbid_stalls(bool forbidden);

}  // namespace dtrain::standin
