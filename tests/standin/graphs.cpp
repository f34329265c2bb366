#include "graphs.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/device/gpu.hpp"
#include "runtime.hpp"
#include "script.hpp"
#include "timeline.hpp"

namespace dtrain::standin {
namespace {

struct MemoryUse {
  std::span<std::byte> bytes;
  bool writes = false;
  /// The allocation's serial number, which tells it from a later allocation at the same address.
  int64_t serial = 0;

  [[nodiscard]] bool is_live() const { return Timeline::get().serial_at(bytes.data()) == serial; }
};

struct GraphNode {
  std::string name;
  std::vector<MemoryUse> uses;
  std::function<void()> work;
};

class Pool;

struct Recording {
  std::vector<GraphNode>* nodes = nullptr;
  Pool* pool = nullptr;
  /// The memory that captures have overwritten, oldest first. It is restored only at the next real kernel,
  /// because the segments of a split graph read each other's results while they are captured.
  std::vector<std::pair<MemoryUse, std::vector<std::byte>>> overwritten;
  std::map<std::byte*, std::pair<Pool*, size_t>> pool_blocks;
  float* lr = nullptr;
};

Recording& recording() {
  static auto* only = new Recording;
  return *only;
}

// As in CUDA's thread-local capture mode, a capture does not affect other threads.
thread_local bool this_thread_captures = false;

void undo_captures() {
  for (const auto& [use, values] : std::views::reverse(recording().overwritten)) {
    if (use.is_live()) std::ranges::copy(values, use.bytes.begin());
  }
  recording().overwritten.clear();
}

void start_kernel(std::string_view kind, std::string_view name) {
  undo_captures();
  write_trace(kind, name);
  Timeline::get().launch(current_stream(), name);
  // The faults gpu_breaks and gpu_hangs fire at a kernel of the training loop.
  if (is_timing() && fault_fires("gpu_breaks")) break_device();
  check_not_broken();
  if (is_timing() && fault_fires("gpu_hangs")) Timeline::get().hang(current_stream());
}

class Pool final : public device::gpu::GraphPool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() override {
    std::erase_if(recording().pool_blocks, [&](const auto& block) { return block.second.first == this; });
    for (const auto& [size, block] : free_blocks) free_device_memory(block);
  }

  std::unique_ptr<device::gpu::Capture> begin_capture() override;

  std::multimap<size_t, std::byte*> free_blocks;
  bool has_lost_a_graph = false;
};

class Recorded final : public device::gpu::Capture {
 public:
  explicit Recorded(Pool& pool) : pool_(pool) {
    forbid_in_capture("another capture");
    if (current_stream() == 0) throw Error("test device: the default stream cannot be captured.");
    write_trace("graph", "capture");
    recording().nodes = &nodes_;
    recording().pool = &pool;
    this_thread_captures = true;
    // The fault frozen_rate makes every replay use the learning rate that the device had at the capture.
    if (float* lr = recording().lr; lr != nullptr && fault_fires("frozen_rate")) {
      nodes_.push_back({.name = "a frozen rate", .work = [lr, frozen = *lr] { *lr = frozen; }});
    }
  }

  Recorded(const Recorded&) = delete;
  Recorded& operator=(const Recorded&) = delete;

  ~Recorded() override {
    if (recording().nodes == &nodes_) stop();
    pool_.has_lost_a_graph = true;
  }

  void end() override {
    stop();
    if (nodes_.empty()) throw Error("test device: a graph is empty.");
    // The fault wrong_graph leaves the last matrix multiply out of a graph that has one.
    const auto multiplies = [](const GraphNode& node) {
      return node.name.ends_with("mm") || node.name.ends_with("mm_");
    };
    const auto last = std::ranges::find_if(nodes_.rbegin(), nodes_.rend(), multiplies);
    if (last != nodes_.rend() && fault_fires("wrong_graph")) last->work = [] {};
  }

  void replay() override {
    forbid_in_capture("a replay");
    if (pool_.has_lost_a_graph) {
      throw Error("test device: a graph was replayed after another of its pool had gone.");
    }
    write_trace("graph", "replay");
    for (const GraphNode& node : nodes_) {
      start_kernel("node", node.name);
      for (const MemoryUse& use : node.uses) {
        if (!use.is_live()) {
          throw Error("test device: {} was replayed on memory that has been freed.", node.name);
        }
        Timeline::get().use(current_stream(), use.bytes, use.writes);
      }
      node.work();
    }
  }

 private:
  static void stop() {
    recording().nodes = nullptr;
    this_thread_captures = false;
  }

  Pool& pool_;
  std::vector<GraphNode> nodes_;
};

std::unique_ptr<device::gpu::Capture> Pool::begin_capture() { return std::make_unique<Recorded>(*this); }

}  // namespace

bool is_capturing() { return this_thread_captures; }

void forbid_in_capture(std::string_view what) {
  if (is_capturing()) throw Error("test device: {} is not permitted during a capture.", what);
}

void begin_kernel(std::string_view name) {
  if (!is_capturing()) return start_kernel("kernel", name);
  recording().nodes->push_back({.name = std::string(name), .work = [] {}});
}

void use_memory(std::span<std::byte> bytes, bool writes) {
  if (!is_capturing()) return Timeline::get().use(current_stream(), bytes, writes);
  if (bytes.empty()) return;
  const MemoryUse use{.bytes = bytes, .writes = writes, .serial = Timeline::get().serial_at(bytes.data())};
  recording().nodes->back().uses.push_back(use);
  if (writes) recording().overwritten.emplace_back(use, std::vector(bytes.begin(), bytes.end()));
}

void record_work(std::function<void()> work) {
  if (is_capturing()) recording().nodes->back().work = std::move(work);
}

void record_lr_address(float* place) { recording().lr = place; }

std::byte* reuse_pool_block(size_t bytes) {
  if (!is_capturing()) return nullptr;
  auto& blocks = recording().pool->free_blocks;
  const auto found = blocks.lower_bound(bytes);
  // Do not reuse a block that is much too large, since a GPU's allocator would split it.
  return found == blocks.end() || found->first > 2 * bytes ? nullptr : blocks.extract(found).mapped();
}

void adopt_pool_block(std::span<std::byte> block) {
  if (!is_capturing()) return;
  // Fill the block with NaNs, so that reading it before a replay has written it shows up.
  std::ranges::fill(block, std::byte{0xff});
  recording().pool_blocks[block.data()] = {recording().pool, block.size()};
}

bool return_pool_block(std::byte* block) {
  const auto found = recording().pool_blocks.find(block);
  if (found == recording().pool_blocks.end()) return false;
  const auto [pool, size] = found->second;
  pool->free_blocks.emplace(size, block);
  return true;
}

}  // namespace dtrain::standin

namespace dtrain::device::gpu {

std::unique_ptr<GraphPool> make_graph_pool() { return std::make_unique<standin::Pool>(); }

void empty_cache() {}

}  // namespace dtrain::device::gpu
