#include "fibers.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "fiber_switch.hpp"

namespace dtrain::standin {

ThreadPlace thread_place;

namespace {

constexpr int kLanes = 32;
constexpr int kMostThreads = 1024;
/// An odd number of cache lines keeps the tops of the fibers' stacks in different cache sets.
constexpr size_t kStackBytes = size_t{64} * 517;
/// This many bytes after a block's shared memory must keep the poison value, or the kernel wrote too far.
constexpr size_t kGuardBytes = 256;
constexpr std::byte kPoison{0xff};

using Barrier = std::pair<const char*, int>;

std::string name_of(const Barrier& barrier) {
  const std::string file = barrier.first;
  return file.substr(file.rfind('/') + 1) + ":" + std::to_string(barrier.second);
}

struct Warp {
  int waiting = 0;
  int lane_mask = 0;
  /// A lane may write its next shuffle value before the others have read its last, so two buffers alternate.
  size_t turn = 0;
  std::array<std::array<float, kLanes>, 2> values{};
};

/// Runs CUDA threads on fibers. A fiber runs one thread after another, and another fiber is needed only when
/// a thread waits. So a kernel that never waits costs two switches for each block.
class Scheduler {
 public:
  static Scheduler& get() {
    static auto* only = new Scheduler;
    return *only;
  }

  void run(const Grid& grid, const std::function<void()>& kernel) {
    const std::scoped_lock lock(mutex_);
    if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 || grid.threads > kMostThreads ||
        grid.threads % kLanes != 0 || grid.shared_bytes + kGuardBytes > grid.shared_memory.size()) {
      throw std::runtime_error("a launch has a grid that is not valid");
    }
    kernel_ = &kernel;
    threads_ = grid.threads;
    thread_place.block_size.x = grid.threads;
    thread_place.grid_size.x = static_cast<unsigned>(grid.blocks);
    std::vector<unsigned> blocks(grid.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    shuffle(std::span(blocks));
    shuffle(std::span(lane_order_));
    const std::span<std::byte> poisoned = grid.shared_memory.first(grid.shared_bytes + kGuardBytes);
    for (const unsigned block : blocks) {
      std::ranges::fill(poisoned, kPoison);
      thread_place.block.x = block;
      run_block();
      if (std::cmp_not_equal(std::ranges::count(poisoned.last(kGuardBytes), kPoison), kGuardBytes)) {
        throw std::runtime_error("a kernel wrote past its shared memory");
      }
    }
  }

  void wait_for_block(const Barrier& barrier) {
    if (barrier != last_barrier_) {
      if (at_barrier_ > 0) {
        fail("threads wait at both " + name_of(last_barrier_) + " and " + name_of(barrier));
      }
      last_barrier_ = barrier;
      const std::string& name = reached_.try_emplace(barrier, name_of(barrier)).first->second;
      skips_last_barrier_ = name == skipped_ || name.starts_with(skipped_ + ":");
    }
    if (skips_last_barrier_) return;
    if (++at_barrier_ == threads_) {
      at_barrier_ = 0;
      ready_all();
    }
    suspend();
  }

  float exchange_in_warp(float value, int lane_mask) {
    const unsigned thread = thread_place.thread.x;
    Warp& warp = warps_[thread / kLanes];
    if (warp.waiting > 0 && warp.lane_mask != lane_mask) {
      fail("the lanes of a warp wait at different shuffles");
    }
    warp.lane_mask = lane_mask;
    std::array<float, kLanes>& values = warp.values[warp.turn];
    values[thread % kLanes] = value;
    if (++warp.waiting == kLanes) {
      warp.waiting = 0;
      warp.turn ^= 1;
      ready_warp(thread / kLanes);
    }
    suspend();
    return values[(thread ^ lane_mask) % kLanes];
  }

  void seed(uint64_t seed) {
    random_ = seed;
    std::iota(lane_order_.begin(), lane_order_.end(), 0);
  }

  void skip(const std::string& barrier) {
    skipped_ = barrier;
    last_barrier_ = {};
  }

  [[nodiscard]] std::set<std::string> reached() const {
    std::set<std::string> names;
    for (const auto& [barrier, name] : reached_) names.insert(name);
    return names;
  }

 private:
  Scheduler() {
    seed(1);
    reset();
  }

  template <class T, size_t N>
  void shuffle(std::span<T, N> values) {
    for (size_t i = values.size(); i > 1; --i) {
      random_ = (random_ * 6364136223846793005ULL) + 1442695040888963407ULL;
      std::swap(values[i - 1], values[((random_ >> 32) * i) >> 32]);
    }
  }

  void reset() {
    idle_.clear();
    fibers_made_ = 0;
    ready_count_ = 0;
    at_barrier_ = 0;
    warps_ = {};
    fiber_of_ = {};
  }

  void ready_warp(unsigned warp) {
    for (const unsigned lane : lane_order_) ready_[ready_count_++] = (warp * kLanes) + lane;
  }

  void ready_all() {
    std::array<unsigned, kMostThreads / kLanes> room{};
    const std::span<unsigned> order = std::span(room).first(threads_ / kLanes);
    std::iota(order.begin(), order.end(), 0);
    shuffle(order);
    for (const unsigned warp : order) ready_warp(warp);
  }

  void run_block() {
    ended_ = 0;
    ready_all();
    switch_to_next(host_);
    if (fault_.empty() && ended_ == threads_) return;
    if (fault_.empty()) {
      fault_ = at_barrier_ > 0 ? "not all threads of a block reach the barrier at " + name_of(last_barrier_)
                               : "not all lanes of a warp reach a shuffle";
    }
    reset();
    throw std::runtime_error(std::exchange(fault_, ""));
  }

  /// Abandons the block and returns to the host's stack, since an exception cannot propagate out of a fiber.
  void fail(std::string fault) {
    fault_ = std::move(fault);
    switch_fibers(*running_, host_);
  }

  void suspend() {
    fiber_of_[thread_place.thread.x] = running_;
    switch_to_next(*running_);
  }

  /// Switches to the thread that became ready last, or to the host if none is ready.
  void switch_to_next(Continuation& from) {
    if (ready_count_ == 0) return switch_fibers(from, host_);
    thread_place.thread.x = ready_[--ready_count_];
    Continuation* const waiting = fiber_of_[thread_place.thread.x];
    running_ = waiting != nullptr ? waiting : idle_fiber();
    if (running_ != &from) switch_fibers(from, *running_);
  }

  Continuation* idle_fiber() {
    if (idle_.empty()) {
      const std::span stack = std::span(*stacks_).subspan(fibers_made_ * kStackBytes, kStackBytes);
      prepare_fiber(fibers_.at(fibers_made_), stack, [] { get().work(); });
      return &fibers_[fibers_made_++];
    }
    Continuation* const fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  [[noreturn]] void work() {
    Continuation* const self = running_;
    for (;;) {
      (*kernel_)();
      ++ended_;
      fiber_of_[thread_place.thread.x] = nullptr;
      idle_.push_back(self);
      switch_to_next(*self);
    }
  }

  using Stacks = std::array<std::byte, kMostThreads * kStackBytes>;

  std::mutex mutex_;
  uint64_t random_ = 0;
  std::array<unsigned, kLanes> lane_order_{};
  /// The fibers' stacks. Their pages take no memory until a fiber touches them.
  std::unique_ptr<Stacks> stacks_ = std::make_unique_for_overwrite<Stacks>();
  std::array<Continuation, kMostThreads> fibers_{};
  size_t fibers_made_ = 0;
  std::vector<Continuation*> idle_;
  Continuation host_{};
  Continuation* running_ = nullptr;

  const std::function<void()>* kernel_ = nullptr;
  int threads_ = 0;
  int ended_ = 0;
  /// The fiber that each CUDA thread is suspended on, or null for a thread that has not yet waited.
  std::array<Continuation*, kMostThreads> fiber_of_{};
  std::array<unsigned, kMostThreads> ready_{};
  size_t ready_count_ = 0;
  std::array<Warp, kMostThreads / kLanes> warps_{};
  int at_barrier_ = 0;
  std::string fault_;

  Barrier last_barrier_;
  bool skips_last_barrier_ = false;
  std::map<Barrier, std::string> reached_;
  std::string skipped_;
};

}  // namespace

void run_grid(const Grid& grid, const std::function<void()>& kernel) { Scheduler::get().run(grid, kernel); }
void wait_for_block(const char* file, int line) { Scheduler::get().wait_for_block({file, line}); }
float exchange_in_warp(float value, int lane_mask) {
  return Scheduler::get().exchange_in_warp(value, lane_mask);
}
void seed_thread_order(uint64_t seed) { Scheduler::get().seed(seed); }
std::set<std::string> barriers_reached() { return Scheduler::get().reached(); }
void skip_barrier(const std::string& barrier) { Scheduler::get().skip(barrier); }

}  // namespace dtrain::standin
