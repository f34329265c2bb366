#include "device/placement.hpp"

#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::device {

std::optional<int> choose_gpu(const std::string& wanted, const gpu::Availability& availability,
                              const std::optional<std::string>& grant, int rank_on_node) {
  if (wanted == "cpu") return std::nullopt;
  // A launcher may show each rank all of the node's GPUs, or only its own.
  if (availability.visible > 0) return rank_on_node % availability.visible;
  if (wanted == "cuda") {
    throw InputError(
        "run.device is cuda, but no GPU can be used: {}. To train on CPUs, give --run.device cpu.",
        availability.reason);
  }
  if (grant) {
    throw InputError(
        "this job was given GPUs ({}), but none can be used: {}. To train on CPUs anyway, give "
        "--run.device cpu.",
        *grant, availability.reason);
  }
  return std::nullopt;
}

void refuse_shared_gpus(std::span<const int64_t> gpu_ids) {
  const int64_t gpus = std::ssize(std::set(gpu_ids.begin(), gpu_ids.end()));
  if (gpus == std::ssize(gpu_ids)) return;
  throw InputError(
      "a node has {0} for {1}. Start one rank for each GPU: srun --ntasks-per-node {2}, or mpirun -N {2}.",
      pluralize(std::ssize(gpu_ids), "rank"), pluralize(gpus, "GPU"), gpus);
}

}  // namespace dtrain::device
