#pragma once

#include <optional>
#include <span>

#include "dtrain/device/availability.hpp"

namespace dtrain::device {

/// Returns the index of a rank's GPU, or nothing for the CPU. `wanted` is run.device, and `grant` is the
/// environment variable that gave the job GPUs. Throws InputError if wanted or granted GPUs are unusable.
std::optional<int> choose_gpu(const std::string& wanted, const gpu::Availability& availability,
                              const std::optional<std::string>& grant, int rank_on_node);

/// Throws InputError if two ranks of a node have the same GPU. `gpu_ids` has one id for each rank.
void refuse_shared_gpus(std::span<const int64_t> gpu_ids);

}  // namespace dtrain::device
