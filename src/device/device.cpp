#include "dtrain/device/device.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <malloc.h>

#include "device/heap.hpp"
#include "device/placement.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/gpu.hpp"
#include "dtrain/device/instruction_set.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/mpi/launch.hpp"

namespace dtrain::device {
namespace {

std::string gpu_precision(const std::string& wanted, const gpu::Properties& properties) {
  if (wanted == "mixed") return properties.supports_bf16 ? "bf16" : "fp16";
  if (wanted == "auto" || wanted == "tf32") return properties.supports_bf16 ? "tf32" : "fp32";
  if (wanted != "bf16" || properties.supports_bf16) return wanted;
  throw InputError(
      "run.precision is bf16, which needs an Ampere GPU or later, but this is a {}. Give fp16, or mixed, "
      "which suits any GPU.",
      properties.name);
}

void configure_gpu(const std::string& precision, const DeviceOptions& options) {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(precision != "fp32");
  context.setAllowTF32CuDNN(precision != "fp32");
  // cuDNN's attention builds a plan for each new shape, and decoding has a new one for every token.
  context.setSDPUseCuDNN(false);
  // Keep backward on the main thread: only that thread may start all-reduces, and the watchdog watches it.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  if (!options.reproducible) return;
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  context.setDeterministicCuDNN(true);
}

struct OpenedDevice {
  Device device;
  int visible_gpus = 0;
  int64_t gpu_id = 0;
};

OpenedDevice open(const DeviceOptions& options, int rank_on_node, int64_t cores) {
  OpenedDevice opened;
  Device& device = opened.device;
  device.threads = options.threads.value_or(options.reproducible ? 1 : cores);
  at::set_num_threads(static_cast<int>(device.threads));
  // Stop malloc from returning freed memory to the system. Each training step frees what the next will ask
  // for, and would otherwise pay a page fault for every 4 KB.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);

  const gpu::Availability availability = gpu::availability();
  opened.visible_gpus = availability.visible;
  if (const auto index =
          choose_gpu(options.kind, availability, mpi::LaunchEnvironment::of_this_process().gpu_allocation(),
                     rank_on_node)) {
    const gpu::Properties properties = gpu::select(*index);
    opened.gpu_id = properties.id;
    device.torch = properties.device;
    begin_compute_stream(device.torch);
    device.name = properties.name;
    device.precision = gpu_precision(options.precision, properties);
    device.kernels = gpu_kernels();
    configure_gpu(device.precision, options);
    device.description = fmt::format("cuda ({}), {}", device.name, device.precision);
    device.numerics = device.description;
    return opened;
  }
  install_heap_allocator();
  device.kernels = cpu_kernels();
  device.description =
      fmt::format("cpu ({} kernels), {} per rank", device.kernels == "aten" ? "ATen" : device.kernels,
                  pluralize(device.threads, "thread"));
  if (options.precision == "bf16" || options.precision == "fp16") {
    device.precision = options.precision;
    device.description += ", " + device.precision;
  }
  device.numerics = device.description;
  if (availability.supported && options.kind == "auto") {
    device.description +=
        fmt::format("; this CUDA build found no GPU ({}), and fell back to the CPU", availability.reason);
  }
  return opened;
}

}  // namespace

double cores_of_rank(const mpi::World& world) {
  const auto granted = mpi::LaunchEnvironment::of_this_process().cores_on_node();
  return granted ? std::min(world.binding().share, static_cast<double>(*granted) / world.node().size())
                 : world.binding().share;
}

Device open_device(const DeviceOptions& options, const mpi::World& world) {
  const mpi::Group& all = world.all();
  // All ranks use the smallest core count: rounding depends on the threads, and their updates must be equal.
  const int64_t cores =
      -all.all_reduce_max(-std::max<int64_t>(static_cast<int64_t>(cores_of_rank(world) + 1e-6), 1));
  OpenedDevice opened;
  all.run_on_all([&] { opened = open(options, world.node().rank(), cores); });

  const bool on_gpu = opened.device.is_gpu();
  const bool some_on_gpu = all.first_rank_where(on_gpu).has_value();
  const std::vector<int64_t> gpu_ids = world.node().all_gather(std::span(&opened.gpu_id, 1));
  all.run_on_all([&] {
    if (on_gpu && !options.share_gpus) refuse_shared_gpus(gpu_ids);
    if (some_on_gpu && !on_gpu) {
      throw InputError(
          "this rank has no GPU, but others do. Ask for GPUs on every node, or give --run.device cpu.");
    }
  });
  opened.device.idle_gpus =
      all.all_reduce_max(std::max(opened.visible_gpus - (on_gpu ? world.node().size() : 0), 0));
  return opened.device;
}

Device open_device(const DeviceOptions& options) { return open(options, 0, at::get_num_threads()).device; }

void release_free_memory() {
  release_heap_gaps();
  malloc_trim(0);
}

void seed_torch(c10::Device device, RandomKey key) {
  const auto seed = [&](c10::Device owner) {
    at::Generator generator = at::globalContext().defaultGenerator(owner);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(key.bits());
  };
  seed(c10::kCPU);
  if (!device.is_cpu()) seed(device);
}

}  // namespace dtrain::device
