#include <ATen/ATen.h>
#include <nccl.h>

#include "comm/all_reduce_monitor.hpp"
#include "comm/all_reduce_stream.hpp"
#include "comm/nccl_log.hpp"
#include "dtrain/comm/communicator.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/device/gpu.hpp"

namespace dtrain::comm {
namespace {

/// ncclCommAbort can itself hang on the failed hardware, and the error must still be reported.
constexpr std::chrono::seconds kLongestAbort{5};

/// Returns true if an NCCL call has finished, and false if it is still in progress. Throws if it failed.
bool has_succeeded(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return status == ncclSuccess;
  const std::string_view cause = ncclGetLastError(nullptr);
  throw ClusterError(
      "NCCL failed: {}{}. Check the nodes and the network, then resume the run. NCCL_DEBUG=INFO shows NCCL's "
      "own log.",
      ncclGetErrorString(status), cause.empty() ? "" : fmt::format(" ({})", cause));
}

ncclDataType_t type_of(const at::Tensor& values) {
  if (values.scalar_type() == at::kLong) return ncclInt64;
  return values.scalar_type() == at::kBFloat16 ? ncclBfloat16 : ncclFloat32;
}

/// Returns the status of the last NCCL call, or an asynchronous error that has occurred since.
ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
  return asked == ncclSuccess ? state : asked;
}

/// Owns an `ncclComm_t` behind a mutex, since other threads poll and abort it, and NCCL is not thread-safe.
class Handle {
 public:
  explicit Handle(c10::Device gpu) : gpu_(gpu) {}

  /// Calls NCCL through `function`, and returns whether the call has finished. After a failure or an abort,
  /// it throws without calling NCCL.
  bool call(const std::function<ncclResult_t(ncclComm_t&)>& function) {
    const std::scoped_lock lock(mutex_);
    const bool ended = try_call(function);
    if (!failure_) return ended;
    failure_is_seen_ = true;
    throw ClusterError("{}", *failure_);
  }

  /// The monitor's thread uses `is_ready` and `unseen_error`. The next `call` throws any error they find.
  bool is_ready() {
    const std::scoped_lock lock(mutex_);
    return try_call(state_of);
  }

  std::optional<std::string> unseen_error() {
    const std::scoped_lock lock(mutex_);
    try_call(state_of);
    return failure_is_seen_ ? std::nullopt : failure_;
  }

  void abort() {
    ncclComm_t aborted = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      aborted = std::exchange(comm_, nullptr);
      failure_ = "the NCCL all-reduces were aborted.";
      failure_is_seen_ = true;
    }
    if (aborted != nullptr) {
      run_with_timeout(kLongestAbort, [aborted, gpu = gpu_] {
        catch_exception([&] { device::make_current(gpu); });
        ncclCommAbort(aborted);
      });
    }
    NcclLog::get().forward_warnings();
  }

 private:
  bool try_call(const std::function<ncclResult_t(ncclComm_t&)>& function) {
    try {
      return !failure_ && has_succeeded(function(comm_));
    } catch (const std::exception& error) {
      failure_ = message_of(error);
      return false;
    }
  }

  c10::Device gpu_;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::optional<std::string> failure_;
  bool failure_is_seen_ = false;
};

/// Collectives over NCCL, on a stream of their own. NCCL runs in non-blocking mode, so dtrain does all the
/// waiting: each wait shows in the heartbeat, and the watchdog limits it to run.timeout.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(c10::Device device, mpi::World& world)
      : Communicator(device, world.all()), handle_(std::make_shared<Handle>(device)), stream_(device) {
    world.add_abort_handler([handle = handle_](const Error&) { handle->abort(); });
  }

  ~NcclCommunicator() override { handle_->abort(); }

  /// Sets NCCL up and tests it. A failure cannot be shared through `Group::run_on_all`, because the other
  /// ranks are then inside NCCL, where only an abort reaches them.
  void connect(const device::Device& device, int nodes) {
    NcclLog& log = NcclLog::get();
    ncclUniqueId id{};
    group().run_on_root([&] { has_succeeded(ncclGetUniqueId(&id)); });
    group().broadcast(std::as_writable_bytes(std::span(&id, 1)));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    issue([&](ncclComm_t& comm) {
      return ncclCommInitRankConfig(&comm, group().size(), id, group().rank(), &config);
    });

    const at::Tensor ranks = at::ones({1}, at::device(device.torch).dtype(at::kLong));
    start_all_reduce(ranks);
    synchronize();
    if (const auto answered = ranks.item<int64_t>(); answered != group().size()) {
      throw ClusterError(
          "a test all-reduce over NCCL counted {} ranks, not {}. Check the GPUs and the network.", answered,
          group().size());
    }
    log.forward_warnings();
    transport_ = agree_on_transport(nccl_version(), NcclConnections::from_log(log.text()), nodes, group());
  }

  /// Starts a thread that, until `close`, watches the all-reduces whenever the rank makes no progress.
  void start_monitor(mpi::World& world) {
    // Neither probe touches the compute stream, so neither disturbs the capture of a CUDA graph.
    AllReduceMonitor::Probes probes{
        .unseen_error =
            [this] {
              catch_exception([&] { device::make_current(stream_.stream().device()); });
              return handle_->unseen_error();
            },
        .is_reducing = [this] { return !handle_->is_ready() || stream_.is_reducing(); }};
    const auto monitor =
        std::make_shared<AllReduceMonitor>(group().rank_status(), group().rank(), std::move(probes));
    monitor_.emplace([monitor, &world] {
      if (const auto error = monitor->check()) {
        world.abort_job(ClusterError("on rank {}: {}", world.all().rank(), *error));
      }
      return AllReduceMonitor::kInterval;
    });
  }

  void start_all_reduce(const at::Tensor& values) override {
    start(values, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), type_of(values), ncclSum,
                           comm, stream);
    });
  }

  void start_reduce_scatter(const at::Tensor& values) override {
    const int64_t count = part_size(values);
    start(values, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclReduceScatter(values.data_ptr(), own_part(values), count, type_of(values), ncclSum, comm,
                               stream);
    });
  }

  void start_all_gather(const at::Tensor& values) override {
    const int64_t count = part_size(values);
    // In a run of all-gathers, each marks the end of the one before, which by now has reached the stream.
    if (in_flight_.size() == marks_ + 1) {
      wait_until_queued();
      stream_.mark(marks_++);
    }
    start(values, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllGather(own_part(values), values.data_ptr(), count, type_of(values), comm, stream);
    });
  }

  void poll() override { is_ready(); }

  void wait() override {
    if (in_flight_.empty()) return;
    wait_until_queued();
    stream_.make_compute_wait();
    // Only now that the compute stream waits for the all-reduces may their tensors' memory be reused.
    in_flight_.clear();
    marks_ = 0;
  }

  void wait_for_first(int64_t count) override {
    if (std::cmp_greater(count, marks_)) return wait();
    if (count > 0) stream_.make_compute_wait_for(count - 1);
  }

  void close() override {
    synchronize();
    monitor_.reset();
    issue([](ncclComm_t comm) { return ncclCommFinalize(comm); });
    wait_until_queued();
    issue([](ncclComm_t& comm) { return ncclCommDestroy(std::exchange(comm, nullptr)); });
  }

  [[nodiscard]] Transport transport() const override { return transport_; }

 private:
  void start(const at::Tensor& values,
             const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& collective) {
    if (values.numel() == 0) return;
    wait_until_queued();
    stream_.wait_for_compute();
    in_flight_.push_back(values);
    issue([&](ncclComm_t comm) {
      return collective(comm, static_cast<cudaStream_t>(device::gpu::native_handle(stream_.stream())));
    });
  }

  /// NCCL works in place when a rank's own buffer lies at this address within the whole one.
  [[nodiscard]] void* own_part(const at::Tensor& values) const {
    return static_cast<std::byte*>(values.data_ptr()) + (values.nbytes() / group().size() * group().rank());
  }

  /// Returns whether the NCCL call has finished. If the watchdog has already reported an error and aborted
  /// NCCL, the resulting failure is not reported a second time.
  bool call(const std::function<ncclResult_t(ncclComm_t&)>& function) {
    try {
      return handle_->call(function);
    } catch (const ClusterError&) {
      group().rank_status().block_if_aborted();
      throw;
    }
  }

  void issue(const std::function<ncclResult_t(ncclComm_t&)>& function) { in_progress_ = !call(function); }

  /// Returns whether the last NCCL call has finished. Throws if NCCL has met an error since that call.
  bool is_ready() { return call(state_of); }

  /// Waits until the last non-blocking NCCL call has reached the stream, since neither NCCL nor the stream
  /// may get more work before then. Backward runs between calls, so this seldom has to wait.
  void wait_until_queued() {
    if (std::exchange(in_progress_, false)) group().wait_until([&] { return is_ready(); });
  }

  std::shared_ptr<Handle> handle_;
  AllReduceStream stream_;
  bool in_progress_ = false;
  std::vector<at::Tensor> in_flight_;
  /// How many of the collectives in flight, from the first, have their end marked on the stream.
  size_t marks_ = 0;
  Transport transport_;
  /// `monitor_` is declared last so that it is destroyed first: its thread uses the other members.
  std::optional<PeriodicThread> monitor_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const device::Device& device, mpi::World& world) {
  world.all().rank_status().enter_phase("starting NCCL");
  auto communicator = std::make_unique<NcclCommunicator>(device.torch, world);
  communicator->connect(device, world.nodes());
  communicator->start_monitor(world);
  return communicator;
}

std::string nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return fmt::format("NCCL {}.{}.{}", version / 10000, version % 10000 / 100, version % 100);
}

}  // namespace dtrain::comm
