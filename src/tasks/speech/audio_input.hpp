#pragma once

#include "dtrain/loader/audio_loader.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {

/// Turns utterances into the input of a speech model: normalised, augmented in training, and padded. Several
/// loader threads may use it at once.
class AudioInput {
 public:
  /// The order of the tensors in a batch that this class makes. Its `on_host` has the lengths too.
  enum Part : uint8_t { kValues, kLengths };

  /// `user` is the model of model.file, or null.
  AudioInput(const TaskSetup& setup, const models::UserModel* user);

  /// Makes a batch without targets, from samples of a dataset or from the inputs of `predict`.
  [[nodiscard]] Batch read(const Samples& samples, const Collation& how) const;
  [[nodiscard]] Batch stack(std::span<const Inputs> samples) const;
  /// Reads an audio file for `stack`.
  [[nodiscard]] Value parse(std::string_view path) const { return read_audio(path, field_); }

  /// The number of features in a frame, or 1 for a waveform, whose batch is [batch, samples].
  [[nodiscard]] int64_t bins() const { return bins_; }
  /// The duration of an utterance that has this length in a batch.
  [[nodiscard]] double seconds(int64_t length) const;
  /// What a user of the exported model must do to its input.
  [[nodiscard]] Json conventions() const { return {{"normalize", normalize_ ? "utterance" : "none"}}; }

 private:
  [[nodiscard]] Batch pad(std::span<const std::vector<float>> inputs, const Collation& how) const;

  FieldSpec field_;
  loader::AudioLoader loader_;
  bool normalize_;
  bool pads_to_longest_;
  int64_t bins_;
};

}  // namespace dtrain::tasks
