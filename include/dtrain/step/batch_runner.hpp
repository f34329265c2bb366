#pragma once

#include <functional>

#include "dtrain/device/device.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/sampling/config.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// Brings batches to the device, for work on them there.
class BatchRunner {
 public:
  BatchRunner(const device::Device& device, const BatchConfig& config);

  /// Explains a failure as the next does.
  void run(const Batch& batch, const std::function<void(const Batch&)>& work);
  /// For work that uploads the batch itself. If memory runs out, the error names the batch's shape and the
  /// keys to change.
  void explain_failure(const Batch& batch, const std::function<void()>& work) const;

 private:
  device::Uploader upload_;
  std::string remedy_;
};

/// Reads and collates samples on the host, in pinned memory if they are for a GPU. No samples make an empty
/// batch.
Batch make_batch(const Task& task, const Samples& samples, const Collation& how);

/// The random key by which the samples of an epoch are augmented.
RandomKey augmentation_key(int64_t seed, int64_t epoch);

}  // namespace dtrain
