#pragma once

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/run/sections.hpp"

namespace dtrain::run {

/// Whether the device has instructions for its precision. Every GPU counts as having them.
bool has_native_precision(const device::Device& device);

// Each of these checks looks for a likely mistake that does not stop a run, and returns its warnings.

/// Looks for idle GPUs, a precision that this CPU is slow at, and ranks that are bound to one core.
/// Collective: all ranks must call it.
std::vector<Warning> warn_of_launch(const device::Device& device, int64_t workers, const mpi::World& world);

std::vector<Warning> warn_of_large_chunks(const DatasetInfo& train, const DataConfig& data);
std::vector<Warning> warn_of_idle_workers(const DataConfig& data, int64_t lanes_per_rank);
std::vector<Warning> warn_of_no_mosaic(const loader::AugmentConfig& augment,
                                       const schedule::Schedule& schedule);

// The checks below compare a resumed run with its checkpoint.

std::vector<Warning> warn_of_changed_device(const std::string& saved_device, const std::string& device);
std::vector<Warning> warn_of_new_optimizer(const std::string& saved_optimizer, const std::string& optimizer);
std::vector<Warning> warn_of_changed_model_file(const fs::path& file, const std::string& saved_script);

}  // namespace dtrain::run
