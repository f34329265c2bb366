#include "user_encoder.hpp"

#include <ATen/ATen.h>

#include "audio_input.hpp"

namespace dtrain::tasks {

UserEncoder::UserEncoder(const TaskSetup& setup)
    : field_(setup.data.input().name),
      takes_waveform_(setup.data.input().is_waveform),
      model_(setup.load_user_model()) {
  model_->take_in_order(std::array{models::InputForm{.name = field_, .is_ragged = true}});
}

Frames UserEncoder::forward(const Batch& batch, Dropout& dropout, int64_t least_width,
                            std::string_view needs) {
  const at::Tensor& values = batch.tensors[AudioInput::kValues];
  const at::Tensor& lengths = batch.tensors[AudioInput::kLengths];
  if (!takes_waveform_ || model_->is_training()) return run(values, lengths, dropout, least_width, needs);
  // Padding changes the output of models such as wav2vec 2.0, whose first norm spans the whole row. So each
  // utterance is evaluated alone, and its score does not depend on its batch.
  std::vector<at::Tensor> rows;
  Ids frames;
  for (int64_t i = 0; i < batch.samples; ++i) {
    const Frames own = run(values.narrow(0, i, 1).narrow(1, 0, batch.on_host.front()[i]),
                           lengths.narrow(0, i, 1), dropout, least_width, needs);
    rows.push_back(own.values[0]);
    frames.push_back(own.lengths[0]);
  }
  return {.values = at::pad_sequence(rows, /*batch_first=*/true), .lengths = frames};
}

Frames UserEncoder::run(const at::Tensor& input, const at::Tensor& given, Dropout& dropout,
                        int64_t least_width, std::string_view needs) {
  const std::array inputs = {models::ModelInput{.name = field_, .values = input, .lengths = given}};
  const models::ModelOutput output = model_->forward(inputs, dropout, /*reusable=*/nullptr);
  const at::Tensor values = output.values();
  if (values.dim() == 3 && values.size(0) == input.size(0) && values.size(2) >= least_width &&
      values.is_floating_point()) {
    // As in transformers, all frames count for a waveform model that returns no lengths.
    if (takes_waveform_ && !output.lengths.defined()) {
      return {.values = values.to(at::kFloat), .lengths = Ids(values.size(0), values.size(1))};
    }
    const at::Tensor lengths =
        output.lengths.defined() || values.size(1) != input.size(1) ? output.lengths : given;
    if (lengths.defined() && lengths.sizes() == given.sizes()) {
      Frames frames{.values = values.to(at::kFloat),
                    .lengths = to_vector(lengths.to(at::kLong).clamp_min(0))};
      if (std::ranges::max(frames.lengths) <= values.size(1)) return frames;
    }
  }
  throw InputError(
      "{} returned {} for {} of shape {}, but {} of shape [batch, frames, {} or more], and then each "
      "sample's number of frames, which is at most that axis's size. Return both.",
      model_->file(), shape_text(values.sizes()), takes_waveform_ ? "waveforms" : "features",
      shape_text(input.sizes()), needs, least_width);
}

}  // namespace dtrain::tasks
