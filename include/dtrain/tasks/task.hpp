#pragma once

#include <map>

#include "dtrain/core/error.hpp"
#include "dtrain/device/named_tensors.hpp"
#include "dtrain/loader/padding.hpp"
#include "dtrain/loader/pictures.hpp"
#include "dtrain/models/model.hpp"
#include "dtrain/tasks/data_spec.hpp"

namespace dtrain {

/// One lane's samples, ready for the model.
struct Batch {
  int64_t samples = 0;
  /// What its summed loss is a sum over: samples, or target tokens.
  int64_t count = 0;
  std::vector<at::Tensor> tensors;
  /// Lengths that the task needs to know without asking the device.
  std::vector<std::vector<int64_t>> on_host;
  /// What each output is scored against, such as its text. With none, the loss alone is evaluated.
  std::vector<std::string> references;

  /// The same batch with other copies of its tensors, such as those on a GPU.
  [[nodiscard]] Batch with_tensors(std::vector<at::Tensor> copies) const {
    Batch batch = *this;
    batch.tensors = std::move(copies);
    return batch;
  }
};

/// How to make a batch.
struct Collation {
  /// The epoch's key, if the samples are to be augmented.
  std::optional<RandomKey> epoch;
  /// Sequences may be padded up to this length, to give the batch one of a few shapes.
  int64_t room = 0;
  /// Whether the batch is to have references.
  bool scored = false;
  /// Of this dataset, or null.
  PictureCache* cache = nullptr;
  /// Whether the step is within augment.mosaic_off of the end.
  bool closing = false;
  /// For the trial of the largest batch of scenes: the frame that they are all to have.
  std::optional<images::Size> trial_frame;
  /// The GPU that the batch is for, if any.
  std::optional<c10::Device> gpu;

  /// A tensor on the host to write a large part of the batch in. For a GPU it is pinned, which saves a copy.
  [[nodiscard]] at::Tensor empty(at::IntArrayRef shape, at::ScalarType type) const;
  [[nodiscard]] int64_t padded_length(int64_t longest) const { return fixed_length(longest, room); }
};

/// What a task measures of a batch. They are sums, so that batches and ranks add up exactly.
using Sums = std::vector<double>;

/// Single fp32 numbers on the device.
struct Loss {
  /// Over the batch.
  at::Tensor sum;
  /// What it is a sum over, if the host did not know that.
  at::Tensor count;
  /// Further sums over as many things, to be logged.
  std::vector<at::Tensor> scalars;
};

/// One sample with no target, by the places of its fields.
using Inputs = std::map<size_t, Value>;

/// What a model makes of a batch of inputs.
struct Answers {
  /// One for each sample. An empty one stands for the sample's numbers in `tensors`.
  std::vector<std::string> lines;
  /// On the host, with a row for each sample.
  NamedTensors tensors;
};

/// Turns samples into batches, batches into a loss and metrics, and inputs into answers.
class Task {
 public:
  virtual ~Task() = default;

  [[nodiscard]] virtual torch::nn::Module& model() = 0;

  /// Reads at least one sample into a batch on the host, from any thread.
  [[nodiscard]] virtual Batch collate(const Samples& samples, const Collation& how) const = 0;
  /// The `trial_frame` that holds any sample of these lengths, if the task has frames.
  [[nodiscard]] virtual std::optional<images::Size> largest_frame(
      std::span<const int64_t> /*lengths*/) const {
    return std::nullopt;
  }
  /// It reads nothing back from the device.
  virtual Loss loss(const Batch& batch, Dropout& dropout) = 0;
  /// Why `loss` cannot be replayed from a CUDA graph, or nothing if it can. For that, the work that it queues
  /// must depend on the shapes of the batch's tensors alone, and all that it reads must stay where it is.
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const {
    return "the plug-in's task does not say that it can be captured";
  }
  /// The most scalars that a loss may have; and once there has been one, their names.
  [[nodiscard]] virtual int64_t most_scalars() const { return 0; }
  [[nodiscard]] virtual std::vector<std::string> scalar_names() const { return {}; }

  /// No more than `most_sums`; those left out are 0.
  virtual Sums evaluate(const Batch& batch) = 0;
  [[nodiscard]] virtual size_t most_sums() const { return 16; }
  /// The loss and the task's metrics, from the sums over a whole dataset.
  [[nodiscard]] virtual Json metrics(const Sums& sums, int64_t samples) const = 0;
  /// For metrics that are no sums, such as mAP: what `evaluate` has noted since the last call of this; and
  /// the metrics from the notes of all ranks, which come end to end in any order.
  virtual std::string take_notes() { return {}; }
  [[nodiscard]] virtual Json metrics_of_notes(std::string_view /*notes*/) const { return Json::object(); }

  /// An input as a user types it. Like the next two, it throws InputError if the model cannot take it, or the
  /// task does not predict.
  [[nodiscard]] virtual Value parse_input(std::string_view text) const;
  /// A batch with no targets, on the host, from any thread.
  [[nodiscard]] virtual Batch collate_inputs(std::span<const Inputs> samples) const;
  virtual Answers predict(const Batch& batch);

  /// For the banner, where a list of the fields would not say what the model gets; else empty.
  [[nodiscard]] virtual std::string describe_fields() const { return {}; }
  /// A training batch's tensors as the model and the loss get them, for `dtrain inspect`.
  [[nodiscard]] virtual NamedTensors view(const Batch& batch) const;
  /// What someone who runs the exported model must do as the task does, such as its special tokens.
  [[nodiscard]] virtual Json conventions() const { return Json::object(); }
};

struct LossConfig {
  double label_smoothing = 0;

  void declare(Keys& keys);
};

struct TaskSetup {
  DataSpec data;
  ModelConfig model;
  AugmentConfig augment;
  ImageConfig image;
  LossConfig loss;
  /// Whether each utterance's features are normalised.
  bool normalize = false;
  int64_t seed = 0;
  /// The settings that the task has declared in `TaskKind::keys`.
  OwnSettings own;
};

struct TaskKind {
  struct Metric {
    std::string name;
    bool higher_is_better = false;
  };

  std::string name;
  Role input;
  Role target;
  /// In each list the first is the default.
  std::vector<std::string> models;
  std::vector<Metric> metrics;
  std::unique_ptr<Task> (*make)(const TaskSetup&);
  /// Whether the model can put out a sample's target at all; null if it always can.
  bool (*target_fits)(const Sample&) = nullptr;
  /// Whether pictures are bucketed by their shapes, which then stand for lengths.
  bool by_shape = false;
  /// The names of the fields after the target, which say more of it and are no inputs; null if there are
  /// none.
  std::vector<std::string> (*annotations)(bool scripted) = nullptr;
  /// Throws InputError for settings that the task cannot work with; may be null. `setup` has no data yet.
  void (*check)(const TaskSetup& setup, std::string_view valid_metric, std::string_view precision) = nullptr;
  /// Whether the tensors inside a TorchScript model take new shapes with every batch.
  bool scripts_vary_shapes = false;
  /// The config keys that belong to this task.
  std::vector<KeyGroup> keys;
  /// Changes this description to suit the settings, for training or for evaluation. It may be null.
  void (*adapt)(TaskKind& kind, const TaskSetup& setup, bool training) = nullptr;
  /// Changes `setup.data` before a new model is built to it. It may be null.
  void (*adapt_data)(TaskSetup& setup) = nullptr;
  /// Whether the task takes every ArrayModel, beside the `models` that it lists.
  bool takes_array_models = false;
  /// Whether data.normalize may be target.
  bool normalizes_targets = false;
  /// For `dtrain report`: what the loss is averaged over, whether the first batch's loss may be far from the
  /// next batches', and whether validation runs a beam search.
  std::string loss_unit = "sample";
  bool first_loss_varies = false;
  bool has_beam_search = false;

  [[nodiscard]] bool has_target() const { return target != Role::none; }
  [[nodiscard]] bool has_annotations() const { return annotations != nullptr; }
  /// The places of the fields that the model is given.
  [[nodiscard]] std::vector<size_t> inputs(const DataSpec& data) const {
    return has_annotations() ? std::vector<size_t>{kInput} : data.inputs();
  }
  [[nodiscard]] Role role(size_t field) const {
    if (has_annotations() && field > kTarget) return Role::any;
    return field == kTarget && target != Role::none ? target : input;
  }
  /// Whether it reads data.fields, and may report metrics that are not listed.
  [[nodiscard]] bool takes_all_fields() const { return input == Role::any && target == Role::none; }
  /// Whether samples may differ in length, and so are bucketed.
  [[nodiscard]] bool has_lengths() const {
    return input == Role::tokens || input == Role::frames || input == Role::any || by_shape;
  }
  /// The places that a sample takes in a padded batch: its frames, its longer side and an end token, the
  /// rows of its longest ragged field, or its picture's shape.
  [[nodiscard]] int64_t length(const Shard& shard, int64_t sample) const;
  /// "12 tokens", or "12 frames".
  [[nodiscard]] std::string length_text(int64_t length) const;
  /// The values that model.name may have, with the default first.
  [[nodiscard]] std::vector<std::string> model_names() const;
  /// Throws InputError if it has no such metric.
  [[nodiscard]] const Metric& metric(const std::string& wanted) const;
};

std::span<const TaskKind> task_kinds();
/// Throws InputError if no task has this name.
const TaskKind& task_kind(const std::string& name);

/// For plug-ins. A model serves classify, regress, and any task that lists it. These throw InputError if the
/// name is taken.
void add_task(TaskKind kind);

/// A TaskKind's `make`.
template <class Kind>
std::unique_ptr<Task> make_task(const TaskSetup& setup) {
  return std::make_unique<Kind>(setup);
}

/// A model's parameters and buffers, under their PyTorch names.
NamedTensors state_of(const torch::nn::Module& model);

/// A picture's file, for a task's `parse_input`. Throws InputError that names it unless the task can take it.
Value read_picture(std::string_view path, const Task& task);

}  // namespace dtrain
