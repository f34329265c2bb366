// Conversions between tensors, stored values and text, which the built-in tasks share.
#pragma once

#include <fmt/ranges.h>

#include "dtrain/audio/features.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::tasks {

using Ids = std::vector<int64_t>;

/// Copies a tensor whose elements have the type T to the host.
template <class T = int64_t>
std::vector<T> to_vector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<T>(), host.const_data_ptr<T>() + host.numel()};
}

/// Copies the bytes of `items`, which must be numbers of the type that `element` names.
template <class Items>
Value value_of(ElementType element, const Items& items) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(items));
  return {.element = element, .bytes = {bytes.begin(), bytes.end()}};
}

/// The text of the token ids, or the ids with spaces between them if the field has no vocabulary. A user's
/// model may have more ids than the vocabulary, which have no text.
inline std::string detokenize(const FieldSpec& field, std::span<const int64_t> ids) {
  const std::optional<shards::Vocabulary>& vocabulary = field.legend.vocabulary;
  if (!vocabulary) return fmt::format("{}", fmt::join(ids, " "));
  Ids known(ids.begin(), ids.end());
  std::erase_if(known, [&](int64_t id) { return id >= vocabulary->size(); });
  return vocabulary->decode(known);
}

/// The forms of these fields, as a user's model is told them.
inline std::vector<models::InputForm> forms_of(const DataSpec& data, std::span<const size_t> fields) {
  return c10::fmap(fields, [&](size_t field) {
    return models::InputForm{.name = data.fields[field].name, .is_ragged = data.fields[field].has_lengths()};
  });
}

/// Reads an audio file, and makes the features or the waveform that the model takes.
inline Value read_audio(std::string_view path, const FieldSpec& field) {
  const std::optional<shards::FeatureSettings>& settings = field.legend.features;
  if (settings && field.is_waveform) {
    return value_of(ElementType::float32, audio::read_waveform(path, settings->sample_rate));
  }
  if (settings) {
    return value_of(ElementType::float32,
                    audio::read_features(path, settings->sample_rate, settings->mel_bins));
  }
  throw InputError(
      "{} cannot be transcribed: this model's features were not made by dtrain-shard audio, so it is not "
      "known how to make them. Give features in HDF5.",
      excerpt(path));
}

/// The text that an output is scored against: the target's original text if stored, or else its `ids`.
inline std::string reference_text(const Sample& sample, const FieldSpec& target,
                                  std::span<const int64_t> ids) {
  const std::string text = sample.shard->target_text(sample.index);
  return text.empty() ? detokenize(target, ids) : text;
}

/// Whether two fields are arrays of the same height and width, so that one flip or shift suits both.
inline bool has_same_pixels(const FieldSpec& a, const FieldSpec& b) {
  const auto is_image = [](const FieldLayout& layout) {
    return !layout.ragged && (layout.shape.size() == 2 || layout.shape.size() == 3);
  };
  return is_image(a.layout) && is_image(b.layout) &&
         std::ranges::equal(loader::height_and_width(a.layout.shape),
                            loader::height_and_width(b.layout.shape));
}

/// Flips and shifts an array. A standardised field is padded with its mean, which the model sees as 0.
inline void augment_array(Value& value, const FieldSpec& field, const loader::AugmentConfig& config,
                          RandomKey key) {
  if (!field.mean.empty()) value = value_of(ElementType::float64, value.numbers());
  loader::augment(value.bytes, field.layout.shape, config, key, std::as_bytes(std::span(field.mean)));
}

}  // namespace dtrain::tasks
