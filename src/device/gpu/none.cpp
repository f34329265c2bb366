#include "dtrain/core/error.hpp"
#include "dtrain/device/gpu.hpp"

namespace dtrain::device::gpu {

Availability availability() {
  return {.supported = false, .reason = "this build has no CUDA; make one with tools/setup.sh --cuda"};
}

Properties select(int index) { throw Error("this build cannot use GPU {}.", index); }

void* native_handle(c10::Stream /*stream*/) { return nullptr; }

void launch(std::string_view name, const KernelMemory& /*memory*/,
            const std::function<void(void*)>& /*kernel*/) {
  throw Error("this build cannot launch the kernel {}.", name);
}

std::unique_ptr<GraphPool> make_graph_pool() { throw Error("this build has no CUDA graphs."); }

void empty_cache() {}

int64_t peak_bytes(c10::Device /*device*/) { return 0; }

std::string library_versions() { return ""; }

}  // namespace dtrain::device::gpu
