#pragma once

#include "audio_input.hpp"
#include "dtrain/models/conformer.hpp"
#include "hypotheses.hpp"
#include "tasks/search_config.hpp"
#include "user_encoder.hpp"

namespace dtrain::tasks {

/// What ctc and transducer share: an encoder from audio to frames, batches, error rates and predictions.
class SpeechTask : public Task {
 public:
  [[nodiscard]] torch::nn::Module& model() override;
  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override;
  Loss loss(const Batch& batch, Dropout& dropout) override;
  Sums evaluate(const Batch& batch) override;
  [[nodiscard]] Json metrics(const Sums& sums, int64_t samples) const override;

  [[nodiscard]] Value parse_input(std::string_view text) const override { return input_.parse(text); }
  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    return input_.stack(samples);
  }
  Answers predict(const Batch& batch) override;

  [[nodiscard]] NamedTensors view(const Batch& batch) const override;
  [[nodiscard]] Json conventions() const override;

 protected:
  /// How the model numbers its classes: the data's id plus `offset` for a token, and `blank`.
  struct Classes {
    int64_t blank = 0;
    int64_t offset = 1;
  };

  /// A batch's target tokens in the model's ids, [batch, longest], and each sample's number of them.
  struct Targets {
    at::Tensor labels;
    Ids counts;
  };

  /// With `gives_logits`, the encoder's frames are the logits of the classes. Otherwise the task adds layers.
  SpeechTask(const TaskSetup& setup, bool gives_logits);

  /// Each sample's loss. A target that its frames cannot hold gives infinity, or 0 in training.
  virtual at::Tensor losses(const Frames& frames, const Targets& targets, Dropout& dropout,
                            bool training) = 0;
  /// Each sample's transcripts in the model's ids, the best first.
  virtual std::vector<std::vector<Transcript>> search(const Frames& frames, int64_t beam) = 0;

  [[nodiscard]] const Classes& classes() const { return classes_; }
  /// The model of model.file, or null.
  [[nodiscard]] const models::UserModel* user_model() const { return user_ ? &user_->model() : nullptr; }

 private:
  void drop_blanks(const Sample& sample, Ids& target) const;
  Frames encode(const Batch& batch, Dropout& dropout);
  /// Like `search`, with the data's ids.
  std::vector<std::vector<Transcript>> transcribe(const Frames& frames);
  [[nodiscard]] std::string text_of(const Transcript& transcript) const;

  DataSpec data_;
  SearchConfig search_;
  bool gives_logits_;
  /// One of the two encoders is set.
  std::unique_ptr<UserEncoder> user_;
  std::shared_ptr<models::Conformer> conformer_;
  AudioInput input_;
  Classes classes_;
};

/// Describes a speech task. The caller adds its own keys.
TaskKind speech_task_kind(std::string name, std::unique_ptr<Task> (*make)(const TaskSetup&));

}  // namespace dtrain::tasks
