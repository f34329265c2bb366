#include "audio_input.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/units.hpp"
#include "tasks/audio_loading.hpp"

namespace dtrain::tasks {

AudioInput::AudioInput(const TaskSetup& setup, const models::UserModel* user)
    : field_(setup.data.input()),
      loader_(audio_loader_for(setup, field_)),
      normalize_(setup.normalize),
      pads_to_longest_(field_.is_waveform || (user != nullptr && user->pads_to_longest())),
      bins_(field_.is_waveform ? 1 : field_.layout.shape.back()) {}

Batch AudioInput::read(const Samples& samples, const Collation& how) const {
  std::vector<std::vector<float>> inputs;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    const auto key = how.epoch ? std::optional(how.epoch->with(sample.position)) : std::nullopt;
    inputs.push_back(loader_.load(sample, kInput, key, /*at_slowest=*/how.is_trial));
  }
  return pad(inputs, how);
}

Batch AudioInput::stack(std::span<const Inputs> samples) const {
  return pad(c10::fmap(samples, [&](const Inputs& one) { return loader_.prepare(one.at(kInput), {}); }), {});
}

double AudioInput::seconds(int64_t length) const {
  const int64_t sample_rate = field_.legend.features.value_or(shards::FeatureSettings()).sample_rate;
  return static_cast<double>(length) /
         static_cast<double>(field_.is_waveform ? sample_rate : kFramesPerSecond);
}

Batch AudioInput::pad(std::span<const std::vector<float>> inputs, const Collation& how) const {
  Ids lengths;
  for (const auto& input : inputs) lengths.push_back(std::max<int64_t>(std::ssize(input) / bins_, 1));
  const int64_t longest = std::ranges::max(lengths);
  const int64_t padded = pads_to_longest_ ? longest : how.padded_length(longest);
  Ids shape = {std::ssize(inputs), padded};
  if (!field_.is_waveform) shape.push_back(bins_);
  const at::Tensor values = how.empty(shape, at::kFloat);
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const std::span<float> row(values.data_ptr<float>() + (i * padded * bins_), padded * bins_);
    std::ranges::copy(inputs[i], row.begin());
    std::ranges::fill(row.subspan(inputs[i].size()), 0);
  }
  return {.samples = std::ssize(inputs), .tensors = {values, at::tensor(lengths)}, .on_host = {lengths}};
}

}  // namespace dtrain::tasks
