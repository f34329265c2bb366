#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/core/json.hpp"
#include "dtrain/optim/optimizer.hpp"
#include "dtrain/sampling/config.hpp"

namespace dtrain::preflight {

/// What a model takes, whatever the launch.
struct ModelFootprint {
  optim::WeightCounts weights;
  /// The frozen parameters and the buffers.
  int64_t other_bytes = 0;
  /// What a rank keeps of model.file. For TorchScript, that includes the initial weights.
  int64_t file_bytes = 0;
  /// A forward and backward pass over n of the longest samples takes `pass_bytes` + n × `sample_bytes`.
  double pass_bytes = 0;
  double sample_bytes = 0;
};

/// The settings of a launch that decide a rank's memory.
struct MemorySettings {
  int64_t ranks = 1;
  int64_t lanes = 1;
  /// The largest batch of a lane, as a number of the longest samples.
  double samples = 1;
  sampling::BatchConfig batch;
  int64_t reference_batch = 1;
  optim::OptimConfig optim;
  bool on_gpus = false;
  bool is_reproducible = false;
  bool reduces_in_bf16 = false;
};

/// The bytes that the largest rank needs on its device.
struct MemoryEstimate {
  bool is_sharded = false;
  int64_t weights = 0;
  int64_t gradients = 0;
  /// The optimizer's state and scratch space, and the moving average.
  int64_t state = 0;
  int64_t activations = 0;
  /// The copy that a checkpoint is written from. It is in host memory, so on a GPU it is no part of `total`.
  int64_t checkpoint = 0;
  /// The libraries and model.file, or on a GPU the CUDA context.
  int64_t program = 0;
  int64_t total = 0;

  static MemoryEstimate of(const ModelFootprint& model, const MemorySettings& settings);
  [[nodiscard]] std::string text(bool on_gpus) const;
  [[nodiscard]] Json to_json() const;
};

/// Flags that bring a rank's memory within a capacity. They keep the global batch and the learning rate.
struct MemoryRemedy {
  std::vector<std::string> flags;
  /// The rank's memory with the flags, which is over the capacity if even they are not enough.
  int64_t total = 0;

  static MemoryRemedy find(const ModelFootprint& model, MemorySettings settings, int64_t capacity);
  [[nodiscard]] std::string text(int64_t capacity) const;
};

}  // namespace dtrain::preflight
