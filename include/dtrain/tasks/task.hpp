#pragma once

#include "dtrain/core/error.hpp"
#include "dtrain/device/named_tensors.hpp"
#include "dtrain/loader/audio_loader.hpp"
#include "dtrain/loader/image_loader.hpp"
#include "dtrain/loader/padding.hpp"
#include "dtrain/models/user_model.hpp"
#include "dtrain/tasks/data_spec.hpp"

namespace dtrain {

/// One lane's samples, ready for the model.
struct Batch {
  int64_t samples = 0;
  /// The number of terms in the batch's summed loss, such as its samples or its target tokens.
  int64_t count = 0;
  std::vector<at::Tensor> tensors;
  /// Integers that stay on the host, such as lengths, so that the task need not read them from the GPU.
  std::vector<std::vector<int64_t>> on_host;
  /// Each sample's expected output, such as its text. If empty, only the loss is evaluated.
  std::vector<std::string> references;
  /// For `dtrain eval --out`, a list to which `Task::evaluate` appends a JSON object for each sample, such as
  /// its reference, its output and its errors. Otherwise it is null.
  std::vector<Json>* results = nullptr;

  /// A copy of this batch that holds `copies` as its tensors, such as their copies on a GPU.
  [[nodiscard]] Batch with_tensors(std::vector<at::Tensor> copies) const {
    Batch batch = *this;
    batch.tensors = std::move(copies);
    return batch;
  }
};

/// The options that `Task::collate` gets for one batch.
struct Collation {
  /// The epoch's random key. It is set only in training, where samples are to be augmented.
  std::optional<RandomKey> epoch;
  /// Sequences may be padded up to this length, so that batches have only a few different shapes.
  int64_t room = 0;
  /// Whether `collate` should fill `Batch::references`, for metrics that score the model's outputs.
  bool scored = false;
  /// The dataset's cache of decoded images, or null if it has none.
  loader::ImageCache* cache = nullptr;
  /// Whether training has reached its last augment.mosaic_off steps or epochs, which have no mosaic.
  bool closing = false;
  /// Set when a detection task's largest batch is tried for memory: the size that every image is padded to.
  std::optional<images::Size> trial_frame;
  /// Whether the batch is tried for memory, so that its utterances must be as long as training makes them.
  bool is_trial = false;
  /// The GPU that the batch is for, if any.
  std::optional<c10::Device> gpu;

  /// Allocates a host tensor for a large part of the batch. For a GPU it is pinned, which saves a copy.
  [[nodiscard]] at::Tensor empty(at::IntArrayRef shape, at::ScalarType type) const;
  [[nodiscard]] int64_t padded_length(int64_t longest) const { return loader::fixed_length(longest, room); }
};

/// A task's validation measurements of one batch. They are sums, so batches and ranks can be added up.
using Sums = std::vector<double>;

/// The training loss of one batch. Every tensor in it is an fp32 scalar on the device.
struct Loss {
  /// The loss summed over the batch, not averaged: dtrain divides once, by the count of all lanes.
  at::Tensor sum;
  /// The number of terms in `sum`. Set it only if `collate` could not set `Batch::count`.
  at::Tensor count;
  /// Extra values to log, such as the parts of the loss. Each is a sum over the same terms as `sum`.
  std::vector<at::Tensor> scalars;
};

/// One sample to predict on: its input fields, keyed by their indices in `DataSpec::fields`.
using Inputs = std::map<size_t, Value>;

/// A model's predictions for one batch.
struct Answers {
  /// One line of text for each sample. For an empty line, the sample's row of `tensors` is printed.
  std::vector<std::string> lines;
  /// Output tensors on the host, each with one row for each sample.
  NamedTensors tensors;
  /// Empty, or a JSON object for each sample with what else is known of its answer, such as its score.
  std::vector<Json> details;
};

/// A model together with its batching, loss, metrics and prediction. A plug-in's task must override `model`,
/// `collate`, `loss`, `evaluate` and `metrics`; to predict, also `collate_inputs` and `predict`.
class Task {
 public:
  virtual ~Task() = default;

  [[nodiscard]] virtual torch::nn::Module& model() = 0;

  /// Reads one or more samples into a batch on the host. Several loader threads may call it at once.
  [[nodiscard]] virtual Batch collate(const Samples& samples, const Collation& how) const = 0;
  /// Throws InputError if the model does not suit the data that a new run is about to train it on.
  virtual void check_new_model() const {}
  /// Raises the numbers of ids in `data` to those that a user's model knows, which later data may use.
  virtual void widen_ids(DataSpec& /*data*/) const {}

  /// For detection: the `Collation::trial_frame` that holds any image with one of these aspect codes.
  [[nodiscard]] virtual std::optional<images::Size> largest_frame(
      std::span<const int64_t> /*lengths*/) const {
    return std::nullopt;
  }
  /// Runs the forward pass on a batch that is on the device. It should read nothing back to the host.
  virtual Loss loss(const Batch& batch, Dropout& dropout) = 0;
  /// Why `loss` cannot be replayed from a CUDA graph. Return nullopt only if its work depends on nothing but
  /// the shapes of the batch's tensors, and every other tensor that it reads keeps its address.
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const {
    return "the plug-in's task does not say that it can be captured";
  }
  /// The limit on the size of `Loss::scalars`; and their names, which are asked for after the first `loss`.
  [[nodiscard]] virtual int64_t most_scalars() const { return 0; }
  [[nodiscard]] virtual std::vector<std::string> scalar_names() const { return {}; }

  /// Measures one validation batch. Returns at most `most_sums` values; missing ones count as 0.
  virtual Sums evaluate(const Batch& batch) = 0;
  [[nodiscard]] virtual size_t most_sums() const { return 16; }
  /// Turns the sums over a whole dataset into a JSON object with "loss" and the task's other metrics.
  [[nodiscard]] virtual Json metrics(const Sums& sums, int64_t samples) const = 0;
  /// For metrics that are not sums, such as mAP. `take_notes` returns and clears the bytes that `evaluate`
  /// has recorded. `metrics_of_notes` gets those of all ranks, concatenated in any order.
  virtual std::string take_notes() { return {}; }
  [[nodiscard]] virtual Json metrics_of_notes(std::string_view /*notes*/) const { return Json::object(); }
  /// From the same notes, `metrics::ClassResults::to_json` for the report, or null if there are no classes.
  [[nodiscard]] virtual Json class_results(std::string_view /*notes*/) const { return nullptr; }

  /// Parses an input that a user gave to `dtrain predict`. `parse_input`, `collate_inputs` and `predict`
  /// throw InputError if the model cannot take the input, or if the task does not predict.
  [[nodiscard]] virtual Value parse_input(std::string_view text) const;
  /// Makes a batch without targets on the host, for `predict`. It may be called from any thread.
  [[nodiscard]] virtual Batch collate_inputs(std::span<const Inputs> samples) const;
  virtual Answers predict(const Batch& batch);

  /// Describes the model's inputs in the start-up banner. If it is empty, the banner lists the fields.
  [[nodiscard]] virtual std::string describe_fields() const { return {}; }
  /// A training batch's tensors as the model and the loss get them, for `dtrain inspect`.
  [[nodiscard]] virtual NamedTensors view(const Batch& batch) const;
  /// The conventions that a user of the exported model must follow, such as its special tokens.
  [[nodiscard]] virtual Json conventions() const { return Json::object(); }
};

struct LossConfig {
  double label_smoothing = 0;

  void declare(config::Keys& keys);
};

/// What a task is constructed from: the description of the data, and the run's settings.
struct TaskSetup {
  DataSpec data;
  ModelConfig model;
  loader::AugmentConfig augment;
  loader::ImageConfig image;
  LossConfig loss;
  /// Whether each utterance's audio features are normalised (data.normalize = utterance).
  bool normalize = false;
  int64_t seed = 0;
  /// The settings that the task has declared in `TaskKind::keys`.
  config::OwnSettings own;
  /// The dataset in augment.noise. Only a task that is to be trained has it.
  std::shared_ptr<const loader::NoiseSet> noise;

  /// Loads model.file, which must be set.
  [[nodiscard]] std::shared_ptr<models::UserModel> load_user_model() const {
    return models::UserModel::load(*data.script, model, seed);
  }
};

/// Describes a task to dtrain. A plug-in sets the fields from `name` to `make`; the others are optional.
struct TaskKind {
  struct Metric {
    std::string name;
    bool higher_is_better = false;
  };

  std::string name;
  Role input;
  Role target;
  /// The values that model.name and valid.metric may have. The first of each list is the default.
  std::vector<std::string> models;
  std::vector<Metric> metrics;
  std::unique_ptr<Task> (*make)(const TaskSetup&);
  /// Whether the model can produce a sample's target from this many frames, as CTC cannot from too few. May
  /// be null.
  bool (*target_fits)(const Sample&, int64_t frames) = nullptr;
  /// Whether images are bucketed by aspect ratio. A code for the ratio then serves as a sample's length.
  bool by_shape = false;
  /// Names further fields that describe the target, such as boxes. They are not model inputs. May be null.
  std::vector<std::string> (*annotations)(bool scripted) = nullptr;
  /// Throws InputError for settings that the task cannot work with; may be null. `setup` has no data yet.
  void (*check)(const TaskSetup& setup, std::string_view valid_metric) = nullptr;
  /// Whether the tensors inside a TorchScript model for this task change shape with every batch.
  bool scripts_vary_shapes = false;
  /// The task's own config keys. Flags are parsed before plug-ins load, so only a file can set a plug-in's.
  std::vector<config::KeyGroup> keys;
  /// Changes this description to suit the settings, for training or for evaluation. It may be null.
  void (*adapt)(TaskKind& kind, const TaskSetup& setup, bool training) = nullptr;
  /// Adjusts `setup.data` before a new model is built for that data. It may be null.
  void (*adapt_data)(TaskSetup& setup) = nullptr;
  /// Whether the task takes every ArrayModel, beside the `models` that it lists.
  bool takes_array_models = false;
  /// Whether data.normalize may be input, and whether it may be target.
  bool normalizes_inputs = false;
  bool normalizes_targets = false;
  /// Whether the task flips and shifts a target that has its input's height and width, along with the input.
  bool augments_target = false;
  /// Whether a sequence of tokens is counted with one more, for its end.
  bool adds_end_token = true;
  /// Whether the task needs `FieldSpec::class_counts` of its target.
  bool counts_classes = false;
  /// For `dtrain report`: what the loss is averaged over, whether the first batch's loss may be far from the
  /// next batches', and whether validation runs a beam search.
  std::string loss_unit = "sample";
  bool first_loss_varies = false;
  bool has_beam_search = false;
  /// dtrain sets this for its own tasks.
  bool is_built_in = false;
  /// dtrain sets these for training, from augment.speeds. Stored audio has its `length` at the slowest.
  double slowest_speed = 1;
  double fastest_speed = 1;

  [[nodiscard]] bool has_target() const { return target != Role::none; }
  [[nodiscard]] bool has_one_label() const { return target == Role::label || target == Role::labels; }
  [[nodiscard]] bool ignores_labels() const { return target == Role::labels; }
  /// Whether the task predicts the next token of its input.
  [[nodiscard]] bool continues_input() const { return input == Role::tokens && target == Role::none; }
  /// The loss of a model that finds every class or token equally likely, or NaN if the task predicts neither.
  [[nodiscard]] double guessing_loss(const DataSpec& data) const {
    if (!continues_input() && !has_one_label() && target != Role::tokens) return NAN;
    return std::log(static_cast<double>((has_target() ? data.target() : data.input()).ids));
  }
  [[nodiscard]] bool has_annotations() const { return annotations != nullptr; }
  /// The indices in `data.fields` of the fields that the model is given.
  [[nodiscard]] std::vector<size_t> inputs(const DataSpec& data) const {
    return has_annotations() ? std::vector<size_t>{kInput} : data.inputs();
  }
  [[nodiscard]] Role role(size_t field) const {
    if (has_annotations() && field > kTarget) return Role::any;
    return field == kTarget && target != Role::none ? target : input;
  }
  /// Whether the task reads the fields in data.fields, and may report metrics that `metrics` does not list.
  [[nodiscard]] bool takes_all_fields() const { return input == Role::any && target == Role::none; }
  /// Whether samples may differ in length, and so are bucketed.
  [[nodiscard]] bool has_lengths() const {
    return input == Role::tokens || input == Role::frames || input == Role::any || by_shape;
  }
  /// The length by which a sample is bucketed: its audio frames, the longer of its source and target plus an
  /// end token, the rows of its longest ragged field, or its image's aspect code.
  [[nodiscard]] int64_t length(const shards::Shard& shard, int64_t sample) const;
  /// A length with its unit, such as "12 tokens" or "12 frames".
  [[nodiscard]] std::string length_text(int64_t length) const;
  /// The values that model.name may have, with the default first.
  [[nodiscard]] std::vector<std::string> model_names() const;
  /// Throws InputError if the task has no metric of this name.
  [[nodiscard]] const Metric& metric(const std::string& wanted) const;
};

std::span<const TaskKind> task_kinds();
/// Throws InputError if no task has this name.
const TaskKind& task_kind(const std::string& name);

/// Registers a plug-in's task. Throws InputError if its name is taken or a required field is missing.
void add_task(TaskKind kind);

/// Serves as `TaskKind::make` for a Task class that is constructed from a TaskSetup.
template <class Kind>
std::unique_ptr<Task> make_task(const TaskSetup& setup) {
  return std::make_unique<Kind>(setup);
}

/// A model's parameters and buffers, under their PyTorch names.
NamedTensors state_of(const torch::nn::Module& model);

/// Reads an image file, for a task's `parse_input`. Throws InputError with the path if `task` cannot use it.
Value read_image(std::string_view path, const Task& task);

}  // namespace dtrain
