#include "dtrain/step/inputs.hpp"

#include <ATen/ATen.h>

#include "dtrain/device/device.hpp"

namespace dtrain::step {
namespace {

/// The CUDA allocator's alignment, so that libraries choose the same kernels as in an eager run.
constexpr int64_t kInputAlignment = 512;
/// Up to this size, one packed copy on the compute stream is cheaper than overlapping copies on another.
constexpr int64_t kMaxPackedBytes = 256 << 10;

struct LaneHeader {
  uint64_t key;
  float count;
  float samples;
};

template <class Values>
void upload_to(const at::Tensor& destination, const Values& values) {
  // Each copy has pinned memory of its own, since the host may be a step ahead of the GPU.
  const at::Tensor host =
      destination.is_cpu()
          ? destination
          : at::empty(destination.sizes(), at::dtype(destination.scalar_type()).pinned_memory(true));
  std::memcpy(host.data_ptr(), &values, sizeof values);
  if (!destination.is_cpu()) destination.copy_(host, /*non_blocking=*/true);
}

}  // namespace

LaneScalars::LaneScalars(c10::Device device)
    : bytes_(at::zeros({sizeof(LaneHeader)}, at::device(device).dtype(at::kByte))),
      dropout_key_(bytes_.view(at::kLong)[0]),
      count_(bytes_.view(at::kFloat)[offsetof(LaneHeader, count) / sizeof(float)]),
      samples_(bytes_.view(at::kFloat)[offsetof(LaneHeader, samples) / sizeof(float)]) {}

void LaneScalars::upload(RandomKey key, int64_t count, int64_t samples) {
  upload_to(bytes_, LaneHeader{.key = key.bits(),
                               .count = static_cast<float>(count),
                               .samples = static_cast<float>(samples)});
  device::seed_torch(bytes_.device(), key);
}

UpdateScalars::UpdateScalars(c10::Device device) : lr_(at::zeros({}, at::device(device).dtype(at::kFloat))) {}

void UpdateScalars::upload(double lr) { upload_to(lr_, static_cast<float>(lr)); }

StaticInputs::StaticInputs(const Batch& example, c10::Device gpu, at::Tensor& shared) : batch_(example) {
  int64_t size = 0;
  for (const at::Tensor& tensor : example.tensors) {
    offsets_.push_back(size);
    size += round_up(static_cast<int64_t>(tensor.nbytes()), kInputAlignment);
  }
  if (!shared.defined() || shared.numel() < size) {
    shared = at::empty({size}, at::device(gpu).dtype(at::kByte));
  }
  bytes_ = shared.narrow(0, 0, size);
  for (size_t i = 0; at::Tensor& tensor : batch_.tensors) {
    tensor = bytes_.narrow(0, offsets_[i++], static_cast<int64_t>(tensor.nbytes()))
                 .view(tensor.scalar_type())
                 .view(tensor.sizes());
  }
}

void StaticInputs::load(const Batch& batch, device::Uploader& upload) const {
  if (bytes_.numel() > kMaxPackedBytes) {
    const std::vector<at::Tensor> staged = upload(batch.tensors);
    for (size_t i = 0; i < staged.size(); ++i) batch_.tensors[i].copy_(staged[i]);
    return;
  }
  const at::Tensor packed = at::empty({bytes_.numel()}, at::dtype(at::kByte).pinned_memory(true));
  for (size_t i = 0; i < offsets_.size(); ++i) {
    const at::Tensor dense = batch.tensors[i].contiguous();
    std::ranges::copy(bytes_of(dense), bytes_of(packed).begin() + offsets_[i]);
  }
  bytes_.copy_(packed, /*non_blocking=*/true);
}

}  // namespace dtrain::step
