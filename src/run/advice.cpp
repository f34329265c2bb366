#include "dtrain/run/advice.hpp"

#include "dtrain/mpi/launch.hpp"

namespace dtrain::run {

bool has_native_precision(const device::Device& device) {
  if (device.is_gpu() || !device.autocasts()) return true;
  // The CPU flags to look for are avx512_bf16, amx_bf16 and avx512_fp16 on x86, and bf16 and asimdhp on Arm.
  const std::string flags = io::read_kernel_file("/proc/cpuinfo");
  const auto has = [&](std::string_view flag) { return flags.find(flag) != std::string::npos; };
  return has(device.precision) || (device.precision == "fp16" && has("asimdhp"));
}

std::vector<Warning> warn_of_launch(const device::Device& device, int64_t workers, const mpi::World& world) {
  std::vector<Warning> warnings;
  if (device.idle_gpus != 0) {
    warnings.push_back(
        make_warning("idle_gpus", "a node has {} that no rank uses. {}", pluralize(device.idle_gpus, "GPU"),
                     device.torch.is_cpu() ? "To use them, leave run.device at auto."
                                           : "Start one rank for each GPU, as slurm/train.sh does."));
  }
  if (!has_native_precision(device)) {
    warnings.push_back(
        make_warning("slow_" + device.precision,
                     "this CPU has no {0} instructions, so run.precision {0} is slower on it than fp32.",
                     device.precision));
  }
  const mpi::CpuBinding& binding = world.binding();
  const bool cramped = binding.one_core && (binding.unused > 0 || device.threads > binding.cpus);
  if (const std::optional<int> first = world.all().first_rank_where(cramped)) {
    warnings.push_back(make_warning(
        "one_core",
        "rank {} is bound to one core, which its {} and {} must share. Give each rank N cores with {}.",
        *first, pluralize(device.threads, "compute thread"), pluralize(workers, "loader thread"),
        mpi::LaunchEnvironment::of_this_process().by_srun()
            ? "`--cpus-per-task N`"
            : "`mpirun --map-by slot:PE=N`, or free it with `--bind-to none`"));
  }
  return warnings;
}

std::vector<Warning> warn_of_large_chunks(const DatasetInfo& train, const DataConfig& data) {
  constexpr int64_t kLargeChunk = 128 << 10;
  constexpr int64_t kCostlyFactor = 8;
  std::vector<Warning> warnings;
  for (const DatasetPart& part : train.parts) {
    const int64_t sample = std::max<int64_t>(sum(part.field_bytes) / part.positions.size(), 1);
    if (part.compressed_chunk_bytes < std::max(kLargeChunk, kCostlyFactor * sample)) continue;
    warnings.push_back(
        make_warning("large_chunks",
                     "{} is in large compressed chunks: reading a sample of {} whose chunk is not cached "
                     "decompresses {}, {} times as much. Shard it again, and train on that with the "
                     "default field names: dtrain-shard hdf5 {} --input {} --target {} --out NEW_DIR",
                     part.path.string(), bytes_text(sample), bytes_text(part.compressed_chunk_bytes),
                     with_commas(part.compressed_chunk_bytes / sample), shell_quote(part.path.string()),
                     shell_quote(data.input), shell_quote(data.target)));
  }
  return warnings;
}

/// A loader thread loads a whole batch, so threads beyond the number of prefetched batches have no work.
std::vector<Warning> warn_of_idle_workers(const DataConfig& data, int64_t lanes_per_rank) {
  const int64_t batches = (data.prefetch + 1) * lanes_per_rank;
  if (data.workers <= batches) return {};
  return {make_warning("idle_workers",
                       "only {} of the {} data.workers can work at once, since each loads a whole batch. "
                       "Raise data.prefetch to {}.",
                       batches, data.workers, ceil_div(data.workers, lanes_per_rank))};
}

std::vector<Warning> warn_of_changed_device(const std::string& saved_device, const std::string& device) {
  if (saved_device.empty() || saved_device == device) return {};
  return {make_warning("not_reproducible",
                       "the last launch ran on {}, and this one runs on {}. So the weights will differ in "
                       "their last bits from an unbroken run's.",
                       saved_device, device)};
}

std::vector<Warning> warn_of_no_mosaic(const loader::AugmentConfig& augment,
                                       const schedule::Schedule& schedule) {
  const int64_t off_steps = augment.mosaic_off.in_steps(schedule.steps_per_epoch());
  if (augment.mosaic + augment.mixup == 0 || off_steps == 0 || off_steps < schedule.total_steps()) return {};
  return {make_warning("no_mosaic",
                       "augment.mosaic_off is {}, which is the whole run, so there is no {}. Shorten it.",
                       augment.mosaic_off.str(), augment.mosaic > 0 ? "mosaic" : "mixup")};
}

std::vector<Warning> warn_of_new_optimizer(const std::string& saved_optimizer, const std::string& optimizer) {
  if (saved_optimizer == optimizer) return {};
  return {make_warning("optimizer_reset", "{} starts with no momentum: the checkpoint has only that of {}.",
                       optimizer, saved_optimizer)};
}

std::vector<Warning> warn_of_changed_model_file(const fs::path& file, const std::string& saved_script) {
  std::error_code error;
  if (!fs::is_regular_file(file, error) || h5::is_hdf5(file)) return {};
  bool is_same = false;
  catch_exception([&] { is_same = models::read_model_file(file) == saved_script; });
  if (is_same) return {};
  return {make_warning("model_file_changed",
                       "{} is not the file that this run began with, and the run continues with the model in "
                       "its checkpoint. To train the new one, give a new run.dir.",
                       file.string())};
}

}  // namespace dtrain::run
