#include "dtrain/comm/communicator.hpp"

#include <ATen/core/Tensor.h>

namespace dtrain {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(const Group& group) : group_(group.duplicate()) {}

  void all_reduce(const at::Tensor& values) override {
    if (values.scalar_type() == at::kLong) {
      return group_.sum(std::span(values.data_ptr<int64_t>(), values.numel()));
    }
    group_.sum(std::span(values.data_ptr<float>(), values.numel()));
  }

  void finish() override {}
  [[nodiscard]] std::string name() const override { return "MPI"; }

 private:
  Group group_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(c10::Device device, const Group& group) {
  if (device.is_cuda()) return make_nccl_communicator(device, group);
  return std::make_unique<MpiCommunicator>(group);
}

}  // namespace dtrain
