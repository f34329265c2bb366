#pragma once

#include "tasks/conversions.hpp"

namespace dtrain::tasks {

/// An encoder's output in fp32, [batch, frames, width], and each sample's number of frames.
struct Frames {
  at::Tensor values;
  Ids lengths;
};

/// The model in model.file, as the encoder of a speech task.
class UserEncoder {
 public:
  /// Throws InputError if the model cannot take the task's input.
  explicit UserEncoder(const TaskSetup& setup);

  [[nodiscard]] models::UserModel& model() const { return *model_; }
  /// Runs the model on a batch that AudioInput began. Throws InputError unless it returns frames of at least
  /// `least_width` values, and their lengths. `needs` begins that error's remedy, as in "task ctc needs
  /// logits".
  Frames forward(const Batch& batch, Dropout& dropout, int64_t least_width, std::string_view needs);

 private:
  Frames run(const at::Tensor& input, const at::Tensor& given, Dropout& dropout, int64_t least_width,
             std::string_view needs);

  std::string field_;
  bool takes_waveform_;
  std::shared_ptr<models::UserModel> model_;
};

}  // namespace dtrain::tasks
