// The test device's memory, streams and events, behind LibTorch's device-neutral calls and `device::gpu`.
#include "runtime.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <chrono>
#include <set>
#include <thread>

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/device/gpu.hpp"
#include "graphs.hpp"
#include "script.hpp"
#include "timeline.hpp"

namespace dtrain::standin {
namespace {

struct State {
  std::string visible = env_variable("CUDA_VISIBLE_DEVICES");
  std::vector<std::string_view> gpus = split(visible, ",");
  int64_t capacity = parse_integer(env_variable("STANDIN_MEMORY")).value_or(INT64_MAX);
  c10::DeviceIndex selected = -1;
  int64_t peak = 0;
  int streams_given = 0;
  bool timing = false;
  std::atomic<bool> broken = false;
  /// When the newest event queried so far was recorded. The first query of any later event answers "not yet".
  std::chrono::steady_clock::time_point asked;
  /// A stream's native handle is the address of its element in this array.
  std::array<char, Timeline::kStreams> handles{};
  std::mutex pinned_mutex;
  std::set<const void*> pinned;
};

State& state() {
  static auto* only = new State;
  return *only;
}

// As with CUDA, each thread has its own current GPU and stream, and begins on GPU 0.
thread_local c10::DeviceIndex this_threads_gpu = 0;
thread_local int this_threads_stream = 0;

struct Memory : c10::Allocator {
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }
};

struct DeviceMemory final : Memory {
  c10::DataPtr allocate(size_t size) override {
    const c10::Device device(kDevice, this_threads_gpu);
    check_device(device, "an allocation");
    if (size == 0) return {nullptr, device};
    if (std::byte* reused = reuse_pool_block(size)) return {reused, reused, release, device};
    const int64_t needed = Timeline::get().bytes_held() + static_cast<int64_t>(size);
    TORCH_CHECK_WITH(OutOfMemoryError, needed <= state().capacity,
                     "CUDA out of memory, says the test device. Tried to allocate ", size, " bytes.");
    state().peak = std::max(state().peak, needed);
    auto* data = static_cast<std::byte*>(c10::alloc_cpu(size));
    Timeline::get().allocate({data, size}, current_stream());
    adopt_pool_block({data, size});
    return {data, data, release, device};
  }

  static void release(void* data) {
    auto* block = static_cast<std::byte*>(data);
    if (!return_pool_block(block)) free_device_memory(block);
  }
};

struct PinnedMemory final : Memory {
  c10::DataPtr allocate(size_t size) override {
    check_device({kDevice, this_threads_gpu}, "pinning");
    void* data = c10::alloc_cpu(size);
    const std::scoped_lock lock(state().pinned_mutex);
    state().pinned.insert(data);
    return {data, data, release, c10::kCPU};
  }

  static void release(void* data) {
    const std::scoped_lock lock(state().pinned_mutex);
    check_not_broken();
    state().pinned.erase(data);
    c10::free_cpu(data);
  }
};

struct Event {
  Timeline::Clock clock{};
  std::chrono::steady_clock::time_point time;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static int id(const c10::Stream& stream) { return static_cast<int>(stream.id()); }
  static Event& event_at(void* event) { return *static_cast<Event*>(event); }
  static c10::Stream stream_on(c10::Device device, int id) {
    return c10::Stream(c10::Stream::UNSAFE, device, id);
  }

  [[nodiscard]] c10::DeviceType type() const override { return kDevice; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(state().gpus.size());
  }
  [[nodiscard]] c10::Device getDevice() const override { return {kDevice, this_threads_gpu}; }
  void setDevice(c10::Device device) const override { this_threads_gpu = device.index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { this_threads_gpu = device.index(); }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    return {kDevice, std::exchange(this_threads_gpu, device.index())};
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return stream_on(device, this_threads_stream);
  }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return stream_on(device, 0);
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return stream_on(device, 1 + (state().streams_given++ % (Timeline::kStreams - 1)));
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_on(stream.device(), std::exchange(this_threads_stream, id(stream)));
  }
  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    forbid_in_capture("a query of a stream");
    return Timeline::get().has_ended(Timeline::get().record(id(stream)));
  }
  void synchronizeStream(const c10::Stream& stream) const override { stall("wait", "a stream", id(stream)); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    if (data) Timeline::get().announce_use(static_cast<const std::byte*>(data.get()), id(stream));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    forbid_in_capture("an event");
    const bool timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    state().timing |= timed;
    write_trace("event", timed ? "record with timing" : "record");
    if (*event == nullptr) *event = new Event;
    event_at(*event) = {.clock = Timeline::get().record(id(stream)),
                        .time = std::chrono::steady_clock::now()};
  }
  void block(void* event, const c10::Stream& stream) const override {
    forbid_in_capture("a wait for an event");
    write_trace("event", "wait");
    Timeline::get().wait(id(stream), event_at(event).clock);
  }
  bool queryEvent(void* event) const override {
    const bool too_soon = event_at(event).time > state().asked;
    if (too_soon) state().asked = event_at(event).time;
    return !too_soon && Timeline::get().has_ended(event_at(event).clock);
  }
  double elapsedTime(void* from, void* to, c10::DeviceIndex /*index*/) const override {
    return std::chrono::duration<double, std::milli>(event_at(to).time - event_at(from).time).count();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete &event_at(event);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return !state().gpus.empty(); }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return index == state().selected;
  }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    forbid_in_capture("seeding the generator");
    return at::detail::getDefaultCPUGenerator();
  }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* memory = new PinnedMemory;
    return memory;
  }
};

void register_device() {
  c10::register_privateuse1_backend("testdevice");
  c10::impl::registerDeviceGuard(kDevice, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kDevice, device_memory());
}

}  // namespace

void check_device(c10::Device device, std::string_view user) {
  if (device == c10::Device(kDevice, state().selected)) return;
  throw Error("test device: {} met a tensor on {}, but this rank computes on testdevice:{}.", user,
              device.str(), int{state().selected});
}

int64_t selected_gpu_id() {
  return static_cast<int64_t>(RandomKey().with(state().gpus.at(this_threads_gpu)).bits());
}

void check_not_broken() {
  TORCH_CHECK(!state().broken, "CUDA error: uncorrectable ECC error encountered, says the test device");
}

void break_device() { state().broken = true; }

int current_stream() { return this_threads_stream; }

bool is_timing() { return state().timing; }

int stream_of(const void* handle) {
  return handle == nullptr ? 0 : static_cast<int>(static_cast<const char*>(handle) - state().handles.data());
}

c10::Allocator* device_memory() {
  static auto* memory = new DeviceMemory;
  return memory;
}

void free_device_memory(std::byte* block) {
  Timeline::get().release(block);
  c10::free_cpu(block);
}

bool is_pinned(const void* data) {
  const std::scoped_lock lock(state().pinned_mutex);
  return state().pinned.contains(data);
}

void stall(std::string_view kind, std::string_view what, int stream) {
  forbid_in_capture(fmt::format("{}, for which the host waits,", what));
  trace_stall(kind, what);
  const Timeline::Clock queued = Timeline::get().record(stream);
  while (!Timeline::get().has_ended(queued)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace dtrain::standin

namespace dtrain::device::gpu {

Availability availability() {
  return {.supported = true,
          .visible = static_cast<int>(standin::state().gpus.size()),
          .reason = "CUDA_VISIBLE_DEVICES names no test device"};
}

Properties select(int index) {
  if (standin::state().selected < 0) standin::register_device();
  standin::state().selected = standin::this_threads_gpu = static_cast<c10::DeviceIndex>(index);
  standin::write_trace("select", standin::state().gpus.at(index));
  return {.device = c10::Device(standin::kDevice, standin::this_threads_gpu),
          .name = "test device, not a GPU",
          .id = standin::selected_gpu_id(),
          .supports_bf16 = !standin::fault_fires("old_gpu")};
}

void* native_handle(c10::Stream stream) { return &standin::state().handles.at(stream.id()); }

int64_t peak_bytes(c10::Device /*device*/) { return standin::state().peak; }

std::string library_versions() { return "a test device and a stand-in for NCCL"; }

}  // namespace dtrain::device::gpu
