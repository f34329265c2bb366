#pragma once

#include "dtrain/step/evaluator.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::inference {

/// A trained model in a checkpoint, as `dtrain eval`, `predict` and `export` use it.
struct TrainedModel {
  fs::path checkpoint;
  int64_t step = 0;
  /// With --average, the steps of the checkpoints whose mean is the model. The last is `step`.
  std::vector<int64_t> averaged;
  /// Whether to take the moving average of the weights.
  bool uses_ema = false;
  tasks::ConfiguredTask task;
  DataSpec data;
  /// How inputs are batched, and how many threads load them.
  sampling::BatchConfig batch;
  int64_t workers = 1;

  /// Builds the task with the checkpoint's weights, in evaluation mode.
  [[nodiscard]] std::unique_ptr<Task> load(c10::Device device) const;
  /// Tells the user, on standard error, which checkpoint this is.
  void print_source() const;
};

/// Scores a model on every sample of a dataset, and returns the `valid` event. All ranks must call it.
Json evaluate_dataset(const TrainedModel& model, const step::EvaluatorOptions& options,
                      const device::Device& device, const fs::path& path, const mpi::Group& group);

/// Prints one line for each input, in one process. An operand is text, a file or shards; with none, standard
/// input is read. If `drawings` is not empty, that folder gets each image with its boxes.
void predict_operands(const TrainedModel& model, const device::Device& device,
                      std::span<const std::string> operands, const fs::path& drawings);

/// Predicts a dataset on all ranks. The predictions go to the file `out`, or are printed if `out` is
/// empty. Collective: all ranks must call it.
void predict_dataset(const TrainedModel& model, const device::Device& device, const fs::path& data,
                     const fs::path& out, const mpi::Group& group);

/// Writes the model's weights to `out`, which ends in .safetensors, and beside it a JSON description and any
/// SentencePiece models. Returns the files written.
std::vector<fs::path> export_model(const TrainedModel& model, const fs::path& out);

}  // namespace dtrain::inference
