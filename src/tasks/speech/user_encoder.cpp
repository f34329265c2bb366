#include "user_encoder.hpp"

#include <ATen/ATen.h>

#include "audio_input.hpp"

namespace dtrain::tasks {

UserEncoder::UserEncoder(const TaskSetup& setup)
    : field_(setup.data.input().name), model_(setup.load_user_model()) {
  model_->take_in_order(std::array{models::InputForm{.name = field_, .is_ragged = true}});
}

Frames UserEncoder::forward(const Batch& batch, Dropout& dropout, int64_t least_width,
                            std::string_view needs) {
  const at::Tensor& features = batch.tensors[AudioInput::kValues];
  const at::Tensor& given = batch.tensors[AudioInput::kLengths];
  const std::array inputs = {models::ModelInput{.name = field_, .values = features, .lengths = given}};
  const models::ModelOutput output = model_->forward(inputs, dropout, /*reusable=*/nullptr);
  const at::Tensor values = output.values();
  if (values.dim() == 3 && values.size(0) == batch.samples && values.size(2) >= least_width &&
      values.is_floating_point()) {
    const at::Tensor lengths =
        output.lengths.defined() || values.size(1) != features.size(1) ? output.lengths : given;
    if (lengths.defined() && lengths.sizes() == given.sizes()) {
      Frames frames{.values = values.to(at::kFloat),
                    .lengths = to_vector(lengths.to(at::kLong).clamp_min(0))};
      if (std::ranges::max(frames.lengths) <= values.size(1)) return frames;
    }
  }
  throw InputError(
      "{} returned {} for features of shape {}, but {} of shape [batch, frames, {} or more], and then each "
      "sample's number of frames, which is at most that axis's size. Return both.",
      model_->file(), shape_text(values.sizes()), shape_text(features.sizes()), needs, least_width);
}

}  // namespace dtrain::tasks
