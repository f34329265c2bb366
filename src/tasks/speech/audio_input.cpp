#include "audio_input.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/units.hpp"
#include "dtrain/loader/audio_features.hpp"

namespace dtrain::tasks {

AudioInput::AudioInput(const TaskSetup& setup, const models::UserModel* user)
    : field_(setup.data.input()),
      augment_(setup.augment),
      normalize_(setup.normalize),
      pads_to_longest_(user != nullptr && user->pads_to_longest()),
      bins_(field_.layout.shape.back()) {}

Batch AudioInput::read(const Samples& samples, const Collation& how) const {
  std::vector<Value> inputs;
  std::vector<RandomKey> keys;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    inputs.push_back(sample.read(kInput));
    if (how.epoch && augment_.has_spec_augment()) keys.push_back(how.epoch->with(sample.position));
  }
  return pad(inputs, how, keys);
}

Batch AudioInput::stack(std::span<const Inputs> samples) const {
  return pad(c10::fmap(samples, [](const Inputs& one) { return one.at(kInput); }), {}, {});
}

double AudioInput::seconds(int64_t length) const { return static_cast<double>(length) / kFramesPerSecond; }

Batch AudioInput::pad(std::span<const Value> inputs, const Collation& how,
                      std::span<const RandomKey> keys) const {
  Ids frames;
  for (const Value& input : inputs) frames.push_back(std::max<int64_t>(input.size() / bins_, 1));
  const int64_t longest = std::ranges::max(frames);
  const int64_t padded_frames = pads_to_longest_ ? longest : how.padded_length(longest);
  const at::Tensor features = how.empty({std::ssize(inputs), padded_frames, bins_}, at::kFloat);
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const std::span<float> row(features.data_ptr<float>() + (i * padded_frames * bins_),
                               padded_frames * bins_);
    const std::span<float> unpadded = row.first(inputs[i].size());
    convert_elements(inputs[i].element, inputs[i].bytes, unpadded);
    std::ranges::fill(row.subspan(unpadded.size()), 0);
    if (normalize_) loader::normalize_features(unpadded, bins_);
    if (!keys.empty()) loader::spec_augment(unpadded, bins_, augment_, keys[i]);
  }
  return {.samples = std::ssize(inputs), .tensors = {features, at::tensor(frames)}, .on_host = {frames}};
}

}  // namespace dtrain::tasks
