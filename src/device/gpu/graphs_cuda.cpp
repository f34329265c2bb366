#include <ATen/ATen.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>

#include "dtrain/core/error.hpp"
#include "dtrain/device/gpu.hpp"

namespace dtrain::device::gpu {
namespace {

// Loader threads allocate pinned memory during a capture, which CUDA's global capture mode forbids.
constexpr cudaStreamCaptureMode kCaptureMode = cudaStreamCaptureModeThreadLocal;

/// Resets LibTorch's allocator and generator, which stay in capture mode after CUDA invalidates a capture.
void recover_from_failed_capture(c10::MempoolId_t pool) {
  std::ignore = cudaGetLastError();
  catch_exception(
      [&] { c10::cuda::CUDACachingAllocator::endAllocateToPool(c10::cuda::current_device(), pool); });
  // The failed graph is never destroyed, and would otherwise hold the pool's memory for ever.
  catch_exception([&] { c10::cuda::CUDACachingAllocator::releasePool(c10::cuda::current_device(), pool); });
  // The random generator leaves capture mode only when a capture ends, so capture a trivial graph.
  catch_exception([] {
    const at::Tensor anything = at::empty({1}, at::kCUDA);
    at::cuda::CUDAGraph trivial;
    trivial.capture_begin({0, 0}, kCaptureMode);
    anything.zero_();
    trivial.capture_end();
  });
}

class CudaCapture final : public Capture {
 public:
  explicit CudaCapture(c10::MempoolId_t pool) : pool_(pool) { graph_->capture_begin(pool, kCaptureMode); }
  CudaCapture(const CudaCapture&) = delete;
  CudaCapture& operator=(const CudaCapture&) = delete;

  ~CudaCapture() override {
    if (!ended_) catch_exception([&] { end(); });
  }

  void end() override {
    ended_ = true;
    const std::exception_ptr failure = catch_exception([&] { graph_->capture_end(); });
    if (!failure) return;
    // The pinned-memory allocator may still point at the failed graph, so the graph is leaked.
    std::ignore = graph_.release();
    recover_from_failed_capture(pool_);
    std::rethrow_exception(failure);
  }

  void replay() override { graph_->replay(); }

 private:
  std::unique_ptr<at::cuda::CUDAGraph> graph_ = std::make_unique<at::cuda::CUDAGraph>();
  c10::MempoolId_t pool_;
  bool ended_ = false;
};

class CudaGraphPool final : public GraphPool {
 public:
  std::unique_ptr<Capture> begin_capture() override { return std::make_unique<CudaCapture>(id_); }

 private:
  c10::MempoolId_t id_ = at::cuda::graph_pool_handle();
};

}  // namespace

std::unique_ptr<GraphPool> make_graph_pool() { return std::make_unique<CudaGraphPool>(); }

void empty_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }

}  // namespace dtrain::device::gpu
