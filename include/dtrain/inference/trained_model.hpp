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

struct Evaluation {
  /// The `valid` event.
  Json event;
  /// On rank 0, `Task::class_results`.
  Json by_class;
};

/// Scores a model on every sample of a dataset. If `out` is not empty, that file gets each sample's result.
/// Collective: all ranks must call it.
Evaluation evaluate_dataset(const TrainedModel& model, const step::EvaluatorOptions& options,
                            const device::Device& device, const fs::path& path, const fs::path& out,
                            const mpi::Group& group);

struct PredictRequest {
  /// Each operand is text, a file, shards, or "-" for standard input. Only rank 0 reads them.
  std::vector<std::string> operands;
  /// A dataset, a table or a file of inputs, in place of the operands.
  fs::path data;
  /// The file for the predictions. If it is empty, they are printed, as JSON objects if `json` is set.
  fs::path out;
  bool json = false;
  /// If it is not empty, this folder gets each image with its boxes. That needs a group of one rank.
  fs::path drawings;

  [[nodiscard]] bool writes_coco_results() const { return lower_case(out.extension().string()) == ".json"; }
};

/// Predicts the inputs a block at a time, and writes the answers in their order. The answers do not depend on
/// the number of ranks. Collective: all ranks must call it.
void predict(const TrainedModel& model, const device::Device& device, const PredictRequest& request,
             const mpi::Group& group);

/// Writes the model's weights to `out`, which ends in .safetensors, and beside it a JSON description and any
/// SentencePiece models. Returns the files written.
std::vector<fs::path> export_model(const TrainedModel& model, const fs::path& out);

}  // namespace dtrain::inference
