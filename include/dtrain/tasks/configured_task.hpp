#pragma once

#include "dtrain/sampling/config.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::tasks {

/// The keys under [data] that say which fields a task reads, and how it scales them.
struct FieldConfig {
  std::string input = "input";
  std::string target = "target";
  std::vector<std::string> fields;
  /// "auto", "none", or some of "input", "target" and "utterance", in that order and with commas.
  std::string normalize = "auto";

  [[nodiscard]] bool normalizes(std::string_view what) const {
    return normalize.find(what) != std::string::npos;
  }

  void declare_fields(config::Keys& keys);
};

/// One field that a new run standardises.
struct Standardization {
  size_t field = 0;
  /// The values of a sample belong to `groups` groups in turn, `run` at a time. Each group has one mean.
  int64_t groups = 1;
  int64_t run = 1;
  /// Whether data.normalize names the field. Otherwise it is auto.
  bool is_asked_for = false;
};

/// A kind of task together with a run's settings for it. It answers every question whose answer depends on
/// the roles of the task's fields, so that no code outside this module has to test a role.
class ConfiguredTask {
 public:
  /// `setup` has no data yet. Throws InputError if no task has this name.
  ConfiguredTask(const std::string& name, FieldConfig fields, TaskSetup setup);

  /// The task's description, as `TaskKind::adapt` has changed it for training and for evaluation.
  [[nodiscard]] const TaskKind& kind() const { return training_; }
  [[nodiscard]] const TaskKind& kind_in_evaluation() const { return evaluation_; }
  [[nodiscard]] const TaskSetup& setup() const { return setup_; }

  /// Throws InputError for a key that would do nothing under this task, since that is most likely a mistake.
  void check_keys(const sampling::BatchConfig& batch, const sampling::BucketConfig& bucket) const;
  /// Returns the keys that this task and model can never use, each with the reason. Unlike those of
  /// `check_keys`, such a key may be in a checkpoint.
  [[nodiscard]] std::map<std::string, std::string> unusable_keys() const;

  /// Throws InputError if an augmentation would change an input, and not a field that goes with its pixels.
  void check_augmentation(const DataSpec& spec) const;

  /// The fields that data.normalize standardises for a model with random weights. Throws InputError if it
  /// names inputs, and none can be.
  [[nodiscard]] std::vector<Standardization> standardizations(const DataSpec& spec) const;

  /// Whether the task and data.normalize allow the target, or else the inputs, to be standardised.
  [[nodiscard]] bool may_standardize(bool is_target) const {
    return (is_target ? training_.normalizes_targets : training_.normalizes_inputs) &&
           fields_.normalize != "none";
  }

  /// The value of data.normalize that says what a run with this spec does.
  [[nodiscard]] std::string normalize_in(const DataSpec& spec) const;

  /// A sample's `FieldSpec::excess_tokens`, or 0 if the task writes no tokens from tokens.
  [[nodiscard]] int64_t excess_tokens(const shards::Shard& shard, int64_t sample) const {
    if (training_.input != Role::tokens || training_.target != Role::tokens) return 0;
    return shard.length(kTarget, sample) - (kUsualLengthRatio * shard.length(kInput, sample));
  }

  /// The names of the fields to read, in the order of a DataSpec's fields.
  [[nodiscard]] std::vector<std::string> field_names() const;
  /// The spec that a new model is built for, from the specs of the training set and the validation sets.
  [[nodiscard]] DataSpec spec_for_model(const DataSpec& train, std::span<const DataSpec> valid) const;
  /// Builds the task, and gives its model random initial weights.
  [[nodiscard]] std::unique_ptr<Task> make(const DataSpec& spec,
                                           std::shared_ptr<const loader::NoiseSet> noise = nullptr) const;
  /// Marks the field of audio in `spec` as a waveform, if the model in the bytes of `script` takes that.
  void find_waveform(const std::string& script, DataSpec& spec) const;
  /// Throws InputError if an augmentation needs audio, and this shard of the training set keeps none.
  void check_keeps_audio(const shards::Shard& shard) const;
  /// Reads the sample's `field` for `Task::collate_inputs`, as the model's field `spec.fields[index]`.
  [[nodiscard]] static Value read_input(const Sample& sample, size_t field, const DataSpec& spec,
                                        size_t index);

  /// Describes each field as the model gets it, for the start-up banner.
  [[nodiscard]] std::string describe_fields(const DataSpec& spec) const;
  /// Whether samples of this data differ in length or in shape, and so are sorted into buckets.
  [[nodiscard]] bool is_bucketed(const DataSpec& spec) const {
    return training_.input == Role::any ? spec.has_lengths() : training_.has_lengths();
  }
  /// The description of the model, or null if it is a user's model.file.
  [[nodiscard]] const ModelKind* model() const {
    return setup_.model.file.empty() ? &model_kind(setup_.model.name) : nullptr;
  }
  /// Whether the task finds objects in images.
  [[nodiscard]] bool detects() const { return training_.input == Role::scene; }
  /// Whether a prediction is text, such as a class name or a sentence.
  [[nodiscard]] bool predicts_text() const {
    return has_ids(training_.target) || training_.continues_input();
  }
  /// Like `TaskKind::length_text`, but says so if the length includes an end token.
  [[nodiscard]] std::string padded_length_text(int64_t length) const {
    if (training_.slowest_speed != 1) {
      return fmt::format("{} at speed {}", training_.length_text(length), training_.slowest_speed);
    }
    return training_.length_text(length) +
           (training_.input == Role::tokens && training_.adds_end_token ? " with its end token" : "");
  }

  /// Whether a line of text that `dtrain predict` is given names a file, such as an image or audio.
  [[nodiscard]] bool input_is_a_path(const FieldSpec& input) const {
    return training_.input == Role::frames || input.layout.encoded ||
           (training_.takes_all_fields() && input.legend.features);
  }
  /// Whether a PNG file may stand for the input's array of numbers.
  [[nodiscard]] bool input_may_be_png(const FieldSpec& input) const {
    return training_.input != Role::frames && training_.input != Role::tokens && !input.layout.ragged;
  }
  /// The number of tokens, frames or rows in one input to predict, or 0 if it has none; and the upper limit.
  [[nodiscard]] int64_t input_length(const Value& value, const FieldSpec& input) const;
  [[nodiscard]] int64_t longest_input() const {
    return training_.input == Role::frames ? 600 * kFramesPerSecond : 16384;
  }
  /// Whether a field counts towards the length by which a dataset's inputs are batched for prediction.
  [[nodiscard]] bool input_has_length(const FieldSpec& input) const {
    return training_.has_lengths() && !training_.by_shape &&
           (training_.input != Role::any || input.has_lengths());
  }
  /// Throws InputError unless the model can read the sample's `field` as its own field `spec.fields[index]`.
  void check_input(const Sample& sample, size_t field, const shards::FieldMetadata& legend,
                   const DataSpec& spec, size_t index) const;

 private:
  FieldConfig fields_;
  TaskSetup setup_;
  TaskKind training_;
  TaskKind evaluation_;
};

/// Formats the metrics of a `valid` event as one line for the terminal.
std::string validation_text(const Json& event);
/// Formats one more line for each regression target of a `valid` event, if it has several targets.
std::string per_target_text(const Json& event);

}  // namespace dtrain::tasks
