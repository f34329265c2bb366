#include "dtrain/comm/communicator.hpp"

#include <ATen/core/Tensor.h>

#include <thread>

#include "dtrain/device/streams.hpp"
#include "dtrain/mpi/async_collectives.hpp"

namespace dtrain::comm {
namespace {

template <class T>
std::span<T> span_as(const at::Tensor& values) {
  return {static_cast<T*>(values.data_ptr()), values.nbytes() / sizeof(T)};
}

/// Collectives over MPI. With one rank it never touches a tensor, so it also serves a single GPU.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(c10::Device device, const mpi::Group& group)
      : Communicator(device, group), collectives_(group) {}

  ~MpiCommunicator() override {
    // Leak the tensors: MPI cannot cancel a transfer, and may write to them until the process exits.
    for (at::Tensor& values : in_flight_) values.unsafeReleaseTensorImpl();
  }

  void start_all_reduce(const at::Tensor& values) override {
    if (group().size() > 1) collectives_.start_all_reduce(hold(values));
  }

  void start_reduce_scatter(const at::Tensor& values) override {
    if (group().size() > 1 && part_size(values) > 0) collectives_.start_reduce_scatter(hold(values));
  }

  void start_all_gather(const at::Tensor& values) override {
    if (group().size() > 1 && part_size(values) > 0) collectives_.start_all_gather(hold(values));
  }

  void poll() override { collectives_.poll(); }

  void wait() override {
    collectives_.wait();
    in_flight_.clear();
  }

  void wait_for_first(int64_t count) override {
    if (count >= std::ssize(in_flight_)) return wait();
    collectives_.wait_until_left(std::ssize(in_flight_) - count);
  }

  void close() override { synchronize(); }
  [[nodiscard]] Transport transport() const override {
    return {.name = group().size() == 1 ? "none" : "MPI"};
  }

 private:
  /// Keeps the tensor alive until `wait`, and returns its memory.
  mpi::AsyncCollectives::Values hold(const at::Tensor& values) {
    in_flight_.push_back(values);
    if (values.scalar_type() == at::kLong) return span_as<int64_t>(values);
    if (values.scalar_type() == at::kBFloat16) return span_as<mpi::Bfloat16>(values);
    return span_as<float>(values);
  }

  mpi::AsyncCollectives collectives_;
  std::vector<at::Tensor> in_flight_;
};

}  // namespace

int64_t Communicator::part_size(const at::Tensor& values) const {
  if (values.numel() % group_.size() != 0) {
    throw Error("{} values cannot be cut into equal parts for {} ranks.", values.numel(), group_.size());
  }
  return values.numel() / group_.size();
}

void Communicator::wait_until(const std::function<bool()>& ended, bool needs_others) {
  // Check for errors after `ended`, since an all-reduce may have ended by failing.
  const auto ended_without_error = [&] {
    const bool has_ended = ended();
    poll();
    return has_ended;
  };
  if (needs_others && group_.size() > 1) return group_.wait_until(ended_without_error);
  const char* phase = group_.rank_status().enter_phase("waiting for its GPU");
  while (!ended_without_error()) std::this_thread::yield();
  group_.rank_status().enter_phase(phase);
}

void Communicator::synchronize(bool needs_others) {
  wait();
  if (device_.is_cpu()) return;
  wait_until([stream = device::compute_stream(device_)] { return stream.query(); }, needs_others);
}

std::unique_ptr<Communicator> make_communicator(const device::Device& device, mpi::World& world) {
  if (device.is_gpu() && world.all().size() > 1) return make_nccl_communicator(device, world);
  return std::make_unique<MpiCommunicator>(device.torch, world.all());
}

}  // namespace dtrain::comm
