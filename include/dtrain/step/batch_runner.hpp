#pragma once

#include "dtrain/device/device.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/sampling/config.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::step {

/// Uploads batches to the device, and explains out-of-memory errors in the work on them.
class BatchRunner {
 public:
  BatchRunner(const device::Device& device, const sampling::BatchConfig& config);

  /// Uploads the batch, and calls `work` on it under `explain_out_of_memory`.
  void run(const Batch& batch, const std::function<void(const Batch&)>& work);
  /// Calls `work`. If memory runs out, the error names the batch's shapes and the config keys to change.
  void explain_out_of_memory(const Batch& batch, const std::function<void()>& work) const;

 private:
  device::Uploader upload_;
  std::string remedy_;
};

/// Reads and collates samples on the host, in pinned memory for a GPU. With no samples, the batch is empty.
Batch make_batch(const Task& task, const Samples& samples, const Collation& how);

/// Lists the shapes of a batch's tensors, for messages.
std::string tensor_shapes_text(const Batch& batch);

/// Returns the random key by which the samples of an epoch are augmented.
RandomKey augmentation_key(int64_t seed, int64_t epoch);

}  // namespace dtrain::step
