#include "dtrain/device/streams.hpp"

#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>

namespace dtrain::device {
namespace {

c10::impl::VirtualGuardImpl runtime_of(c10::Device gpu) { return {gpu.type()}; }

/// There is one compute stream, because a process computes on one GPU.
std::optional<c10::Stream> the_compute_stream;

}  // namespace

void make_current(c10::Device gpu) { runtime_of(gpu).setDevice(gpu); }

void begin_compute_stream(c10::Device gpu) {
  if (!the_compute_stream) the_compute_stream = runtime_of(gpu).getStreamFromGlobalPool(gpu);
  runtime_of(gpu).exchangeStream(*the_compute_stream);
}

c10::Stream compute_stream(c10::Device gpu) {
  return the_compute_stream.value_or(runtime_of(gpu).getDefaultStream(gpu));
}

// The stream has high priority, so that its work, which others wait for, overtakes queued compute kernels.
SideStream::SideStream(c10::Device gpu)
    : stream_(runtime_of(gpu).getStreamFromGlobalPool(gpu, /*isHighPriority=*/true)) {}

void SideStream::wait_for_compute(c10::Event& event) const {
  event.record(compute_stream(stream_.device()));
  event.block(stream_);
}

void SideStream::make_compute_wait(c10::Event& event) const {
  event.record(stream_);
  event.block(compute_stream(stream_.device()));
}

at::Tensor host_zeros_like(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(!tensor.is_cpu())).zero_();
}

void pin(std::vector<at::Tensor>& tensors, c10::Device gpu) {
  make_current(gpu);
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_contiguous() && tensor.is_pinned()) continue;
    const at::Tensor plain = tensor.contiguous();
    tensor = at::empty(plain.sizes(), plain.options().pinned_memory(true));
    // `copy_` would start a pool of threads in each loader thread, so use memcpy.
    if (plain.numel() > 0) std::memcpy(tensor.data_ptr(), plain.const_data_ptr(), plain.nbytes());
  }
}

Uploader::Uploader(c10::Device device) : copied_(device.type()) {
  if (!device.is_cpu()) copies_.emplace(device);
}

std::vector<at::Tensor> Uploader::operator()(std::vector<at::Tensor> tensors) {
  if (!copies_) return tensors;
  const c10::Device gpu = copies_->stream().device();
  const c10::StreamGuard on_copy_stream(copies_->stream());
  for (at::Tensor& tensor : tensors) {
    tensor = tensor.to(gpu, tensor.scalar_type(), /*non_blocking=*/true);
    // Without record_stream, the next upload could reuse this memory while the compute stream still reads it.
    runtime_of(gpu).recordDataPtrOnStream(tensor.storage().data_ptr(), compute_stream(gpu));
  }
  copies_->make_compute_wait(copied_);
  return tensors;
}

}  // namespace dtrain::device
