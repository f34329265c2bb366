#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

ClusterError nccl_error(ncclResult_t status) {
  return ClusterError("NCCL failed: {}. {} Run again with NCCL_DEBUG=WARN for more.",
                      ncclGetErrorString(status), ncclGetLastError(nullptr));
}

/// Sums go on the compute stream, which orders them after backward and before the update. The
/// communicator is non-blocking, so that every wait is ours, and shows in the heartbeat.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(c10::Device device, const Group& group)
      : stream_(c10::cuda::getCurrentCUDAStream(device.index())), group_(group) {
    ncclUniqueId id{};
    group.on_root([&] {
      if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess) throw nccl_error(status);
    });
    group.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    // Not `together`: after a failure here the others are stuck inside NCCL, and only an abort reaches them.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    // NCCL may write through this pointer after the call has returned, so it is a member's.
    complete(ncclCommInitRankConfig(&comm_.handle, group.size(), id, group.rank(), &config));
  }

  void all_reduce(const at::Tensor& values) override {
    const ncclDataType_t type = values.scalar_type() == at::kLong ? ncclInt64 : ncclFloat32;
    complete(ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), type, ncclSum, comm_.handle,
                           stream_.stream()));
  }

  void finish() override {
    group_.wait_until([&] { return state() == ncclSuccess && stream_.query(); });
  }

  [[nodiscard]] std::string name() const override { return "NCCL"; }

 private:
  /// Abort, unlike destroy, never waits for a peer. After `finish` it has nothing to cut short.
  struct Owner {
    ncclComm_t handle = nullptr;

    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner() {
      if (handle != nullptr) ncclCommAbort(handle);
    }
  };

  /// Success or "in progress"; throws on anything else.
  [[nodiscard]] ncclResult_t state() const {
    ncclResult_t result = ncclSuccess;
    if (const ncclResult_t asked = ncclCommGetAsyncError(comm_.handle, &result); asked != ncclSuccess) {
      throw nccl_error(asked);
    }
    if (result != ncclSuccess && result != ncclInProgress) throw nccl_error(result);
    return result;
  }

  /// A call that answers "in progress" has not reached the stream yet, and nothing may be queued behind it.
  void complete(ncclResult_t status) const {
    if (status != ncclSuccess && status != ncclInProgress) throw nccl_error(status);
    group_.wait_until([&] { return state() == ncclSuccess; });
  }

  c10::cuda::CUDAStream stream_;
  const Group& group_;
  Owner comm_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(c10::Device device, const Group& group) {
  return std::make_unique<NcclCommunicator>(device, group);
}

std::string nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return fmt::format("NCCL {}.{}.{}", version / 10000, version % 10000 / 100, version % 100);
}

}  // namespace dtrain
