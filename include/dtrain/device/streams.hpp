#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <optional>
#include <vector>

namespace dtrain::device {

/// Makes `gpu` this thread's device. A new thread begins on GPU 0, where CUDA would open a 0.5 GB context.
void make_current(c10::Device gpu);

/// Moves this thread to the compute stream, since a CUDA graph cannot capture the default stream.
void begin_compute_stream(c10::Device gpu);
/// The stream that the model runs on: one from LibTorch's pool, or the default until one has been begun.
c10::Stream compute_stream(c10::Device gpu);

/// A CUDA stream that runs beside the compute stream. Its methods order the two streams by recording `event`,
/// and never block the host. An event can be reused, since a wait refers to its latest recording at the time.
class SideStream {
 public:
  explicit SideStream(c10::Device gpu);

  [[nodiscard]] c10::Stream stream() const { return stream_; }
  /// Makes later work on this stream wait for all that is queued on the compute stream so far.
  void wait_for_compute(c10::Event& event) const;
  /// Makes later work on the compute stream wait for all that is queued on this stream so far.
  void make_compute_wait(c10::Event& event) const;

 private:
  c10::Stream stream_;
};

/// Returns contiguous zeros on the host with the shape and dtype of `tensor`, pinned if `tensor` is on a GPU.
at::Tensor host_zeros_like(const at::Tensor& tensor);
/// Replaces tensors by copies in pinned memory, which `gpu` can read asynchronously. Any thread may call it.
void pin(std::vector<at::Tensor>& tensors, c10::Device gpu);

/// Copies batches to a device. For a GPU it uses a side stream, so the copy overlaps the previous step.
class Uploader {
 public:
  explicit Uploader(c10::Device device);

  /// Returns the tensors on the device, ready for the compute stream. The host blocks unless they are pinned.
  std::vector<at::Tensor> operator()(std::vector<at::Tensor> tensors);

 private:
  std::optional<SideStream> copies_;
  c10::Event copied_;
};

}  // namespace dtrain::device
