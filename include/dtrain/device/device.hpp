#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

#include "dtrain/core/random.hpp"
#include "dtrain/mpi/world.hpp"

namespace dtrain::device {

struct DeviceOptions {
  /// The value of run.device: "auto", "cpu" or "cuda".
  std::string kind = "auto";
  /// The value of run.precision: "auto", "fp32", "tf32", "bf16", "fp16" or "mixed".
  std::string precision = "auto";
  std::optional<int64_t> threads;
  bool reproducible = false;
  bool share_gpus = false;
};

/// The CPU or GPU that a rank computes on, with its settings.
struct Device {
  c10::Device torch{c10::kCPU};
  /// The GPU's model name, or "cpu".
  std::string name = "cpu";
  /// The precision in use: "fp32", "tf32", "bf16" or "fp16".
  std::string precision = "fp32";
  /// The kernels that dtrain's operations use: "cuda", "aten", or a CPU instruction set such as "avx2".
  std::string kernels = "aten";
  int64_t threads = 1;
  /// One line about the device, for the banner that a run prints at its start.
  std::string description;
  /// Names what a result's last bits depend on: the kind of processor, and on a CPU the thread count.
  std::string numerics;
  /// The largest number of GPUs that any node of the job leaves without a rank.
  int64_t idle_gpus = 0;

  [[nodiscard]] bool is_gpu() const { return !torch.is_cpu(); }
  [[nodiscard]] bool autocasts() const { return precision == "bf16" || precision == "fp16"; }
  [[nodiscard]] const char* kind() const { return is_gpu() ? "cuda" : "cpu"; }
};

/// How many cores this rank has to itself, given its CPU binding and what Slurm granted the job step.
double cores_of_rank(const mpi::World& world);

/// Chooses this rank's device and sets the process up for it. Collective: all ranks must call it.
Device open_device(const DeviceOptions& options, const mpi::World& world);
/// Chooses a device and sets the process up for it, in a program that runs without MPI.
Device open_device(const DeviceOptions& options);

/// Gives the host's freed memory back to the operating system. Training keeps such memory for the next step,
/// so call this after start-up work that no step repeats.
void release_free_memory();

/// Seeds Torch's default generators on the host and on `device`, as torch.manual_seed does.
void seed_torch(c10::Device device, RandomKey key);

}  // namespace dtrain::device
