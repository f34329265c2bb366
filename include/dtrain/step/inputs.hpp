#pragma once

#include "dtrain/core/random.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/tasks/task.hpp"

/// The inputs that change from step to step. They have fixed addresses on the device, where graphs read them.
namespace dtrain::step {

class LaneScalars {
 public:
  explicit LaneScalars(c10::Device device);

  /// Starts one asynchronous copy to the device. It also seeds Torch's generators, which a model may use.
  void upload(RandomKey key, int64_t count, int64_t samples);

  /// The key is an int64 scalar, and the count and the samples are float scalars.
  [[nodiscard]] const at::Tensor& dropout_key() const { return dropout_key_; }
  [[nodiscard]] const at::Tensor& count() const { return count_; }
  [[nodiscard]] const at::Tensor& samples() const { return samples_; }

 private:
  at::Tensor bytes_;
  at::Tensor dropout_key_;
  at::Tensor count_;
  at::Tensor samples_;
};

class UpdateScalars {
 public:
  explicit UpdateScalars(c10::Device device);

  /// Starts one asynchronous copy to the device.
  void upload(double lr);
  [[nodiscard]] const at::Tensor& lr() const { return lr_; }

 private:
  at::Tensor lr_;
};

/// GPU memory for any batch of one shape, from which a CUDA graph reads its input.
class StaticInputs {
 public:
  /// Uses the memory of `shared`, as other shapes do. If `shared` is too small, a larger tensor replaces it.
  StaticInputs(const Batch& example, c10::Device gpu, at::Tensor& shared);

  /// Copies a batch from the host, in order with the compute stream's work.
  void load(const Batch& batch, device::Uploader& upload) const;
  /// Returns the batch on the GPU. Its fields other than the tensors are those of the constructor's example.
  [[nodiscard]] const Batch& batch() const { return batch_; }

 private:
  at::Tensor bytes_;
  std::vector<int64_t> offsets_;
  Batch batch_;
};

}  // namespace dtrain::step
