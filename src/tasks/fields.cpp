#include "dtrain/tasks/fields.hpp"

#include <ATen/ATen.h>

#include "dtrain/loader/policy.hpp"
#include "tasks/audio_loading.hpp"
#include "tasks/conversions.hpp"
#include "tasks/patches.hpp"

namespace dtrain {
namespace {

template <class T>
void copy_as(const Value& value, std::span<std::byte> out) {
  dispatch_element_type(value.element, [&](auto number) {
    if constexpr (std::is_same_v<decltype(number), T>) {
      std::ranges::copy(value.bytes, out.begin());
    } else {
      for (size_t i = 0, count = value.bytes.size() / sizeof number; i < count; ++i) {
        std::memcpy(&number, &value.bytes[i * sizeof number], sizeof number);
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
        const auto converted = static_cast<T>(number);
        std::memcpy(&out[i * sizeof converted], &converted, sizeof converted);
      }
    }
  });
}

template <class T>
std::span<T> row_of(const at::Tensor& tensor, int64_t row) {
  return std::span(tensor.data_ptr<T>() + (row * tensor.stride(0)), tensor.stride(0));
}

/// Records in `on_host[0]` which fields a batch holds, in the order of their tensors, for `unpack`.
void list_field(size_t field, Batch& batch) {
  if (batch.on_host.empty()) batch.on_host.emplace_back();
  batch.on_host.front().push_back(static_cast<int64_t>(field));
}

/// Applies augment.erase to a batch of arrays, once they have been standardised.
void erase_patches(const at::Tensor& arrays, const loader::AugmentConfig& augment, const Samples& samples,
                   RandomKey epoch) {
  const std::vector<int64_t> shape = arrays.sizes().slice(1).vec();
  const size_t bytes = arrays.nbytes() / samples.size();
  for (int64_t i = 0; i < samples.size(); ++i) {
    loader::erase(
        bytes_of(arrays).subspan(i * bytes, bytes), shape,
        loader::draw_erased(augment, loader::size_of_image(shape), epoch.with(samples[i].position)));
  }
}

/// Returns the first field that the shard tool made from audio, or else the first ragged one of float
/// vectors.
size_t find_features(const DataSpec& data) {
  auto found = std::ranges::find_if(data.fields,
                                    [](const FieldSpec& field) { return field.legend.features.has_value(); });
  if (found == data.fields.end()) {
    found = std::ranges::find_if(data.fields, [](const FieldSpec& field) {
      return field.has_lengths() && field.layout.shape.size() == 1 && is_float(field.layout.element);
    });
  }
  if (found != data.fields.end()) return found - data.fields.begin();
  throw InputError(
      "SpecAugment's keys under [augment] and data.normalize utterance are for audio, but no field holds "
      "ragged features of shape [frames, bins]. Leave them out.");
}

}  // namespace

FieldReader::FieldReader(const TaskSetup& setup, std::vector<size_t> fields, bool as_stored)
    : data_(setup.data),
      fields_(std::move(fields)),
      as_stored_(as_stored),
      augment_(setup.augment),
      images_(setup.image, data_.has_images() ? augment_ : loader::AugmentConfig()) {
  if (as_stored_ && (setup.normalize || augment_.has_spec_augment() || augment_.changes_audio() ||
                     std::ranges::any_of(data_.fields, &FieldSpec::is_waveform))) {
    FieldSpec& utterances = data_.fields[features_.emplace(find_features(data_))];
    audio_ = tasks::audio_loader_for(setup, utterances);
    if (utterances.is_waveform) utterances.layout.shape.clear();
  }
  if (!data_.has_images()) check_arrays(setup);
}

void FieldReader::check_arrays(const TaskSetup& setup) const {
  const FieldLayout& first = data_.fields.at(fields_.front()).layout;
  if (setup.image.to_json() != loader::ImageConfig().to_json() || setup.image.train_size) {
    throw InputError("the keys under [image] are for encoded images, but the input is {}. Leave them out{}.",
                     first.str(),
                     setup.model.init.empty() ? "" : ", or give their defaults if model.init brought them");
  }
  if (!augment_.changes_images() && !augment_.changes_pixels()) return;
  if (fields_.size() > 1 || first.ragged) {
    throw InputError(
        "{} need one input, which is an image of a fixed size. Turn them off.",
        augment_.changes_images() ? "augment.flip and augment.crop" : "augment.policy and augment.erase");
  }
  augment_.check(first.shape);
  augment_.check_pixels(first.shape, first.element == ElementType::uint8);
  if (augment_.erase > 0) loader::check_channels_are_last("augment.erase", first.shape);
}

std::vector<int64_t> FieldReader::shape_of(size_t field, bool training) const {
  const FieldLayout& layout = data_.fields.at(field).layout;
  const int64_t side = images_.side(training);
  return layout.encoded ? std::vector<int64_t>{side, side, 3} : layout.shape;
}

int64_t FieldReader::row_axis(size_t field) const {
  const FieldLayout& layout = data_.fields.at(field).layout;
  const bool channels_first = layout.encoded ? as_stored_ : loader::has_channels_first(layout.shape);
  return channels_first ? 2 : 1;
}

/// Images for a GPU are followed by the patches of augment.erase, if that is on.
void FieldReader::read_images(const Samples& samples, size_t field, const Collation& how,
                              loader::ImageCache* cache, Batch& batch) const {
  const at::Tensor tensor = add_images(field, samples.size(), how, batch);
  // A trial batch needs the size of training's images, with any augmentation.
  const std::optional<RandomKey> epoch = how.is_trial ? how.epoch.value_or(RandomKey()) : how.epoch;
  std::vector<images::Region> erased(samples.size());
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    const std::optional<RandomKey> key = epoch ? std::optional(epoch->with(sample.position)) : std::nullopt;
    if (!how.gpu) {
      images_.load(sample, field, key, cache, row_of<float>(tensor, i));
      continue;
    }
    images_.load(sample, field, key, cache, row_of<uint8_t>(tensor, i));
    if (key) erased[i] = loader::draw_erased(augment_, {tensor.size(2), tensor.size(1)}, *key);
  }
  if (how.gpu && augment_.erase > 0) batch.tensors.push_back(tasks::patches_as_tensor(erased));
}

void FieldReader::read(const Samples& samples, const Collation& how, Batch& batch) const {
  const auto key_of = [&](const Sample& sample) {
    return how.epoch ? std::optional(how.epoch->with(sample.position)) : std::nullopt;
  };
  // The cache holds one image for each sample, so only the first image field uses it.
  loader::ImageCache* cache = how.cache;
  for (const size_t field : fields_) {
    const FieldLayout& layout = data_.fields[field].layout;
    if (layout.encoded) {
      read_images(samples, field, how, std::exchange(cache, nullptr), batch);
      continue;
    }
    std::vector<Value> values;
    values.reserve(samples.size());
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Sample sample = samples[i];
      Value& value = values.emplace_back(read_value(sample, field, key_of(sample), how));
      if (!how.epoch || data_.has_images()) continue;
      const RandomKey key = how.epoch->with(sample.position);
      if (augment_.changes_images()) tasks::augment_array(value, data_.fields[field], augment_, key);
      loader::apply_policy(augment_, value.bytes, layout.shape, key);
    }
    add(field, values, how, batch);
    if (how.epoch && augment_.erase > 0 && !data_.has_images()) {
      erase_patches(batch.tensors.back(), augment_, samples, *how.epoch);
    }
  }
}

void FieldReader::stack(std::span<const Inputs> samples, Batch& batch) const {
  for (const size_t field : fields_) {
    if (!samples.front().contains(field)) continue;
    if (data_.fields[field].layout.encoded) {
      const at::Tensor tensor = add_images(field, std::ssize(samples), {}, batch);
      for (int64_t i = 0; i < std::ssize(samples); ++i) {
        images_.load(samples[i].at(field).bytes, std::nullopt, row_of<float>(tensor, i));
      }
      continue;
    }
    const auto value_in = [&](const Inputs& inputs) {
      if (!audio_ || field != features_) return inputs.at(field);
      return tasks::value_of(ElementType::float32, audio_->prepare(inputs.at(field), std::nullopt));
    };
    add(field, c10::fmap(samples, value_in), {}, batch);
  }
}

Value FieldReader::read_value(const Sample& sample, size_t field, std::optional<RandomKey> key,
                              const Collation& how) const {
  if (!as_stored_) return sample.read(field);
  const auto stored = [&] { return sample.shard->read_with_nan(field, sample.index); };
  if (!audio_ || field != features_) return stored();
  return tasks::value_of(ElementType::float32, sample.shard->audio(field) != nullptr
                                                   ? audio_->load(sample, field, key, how.is_trial)
                                                   : audio_->prepare(stored(), key));
}

/// The type in which a field is sent to the device. Bytes stay bytes, to be small, and are widened there.
at::ScalarType FieldReader::travels_as(const FieldLayout& layout) const {
  if (layout.element == ElementType::uint8 && !layout.ragged) return at::kByte;
  return as_stored_ && !is_float(layout.element) ? at::kLong : at::kFloat;
}

void FieldReader::add(size_t field, std::span<const Value> values, const Collation& how, Batch& batch) const {
  const FieldLayout& layout = data_.fields[field].layout;
  std::vector<int64_t> shape = {std::ssize(values)};
  std::vector<int64_t> lengths;
  if (layout.ragged) {
    for (const Value& value : values) lengths.push_back(value.size() / product(layout.shape));
    shape.push_back(padded_length(std::ranges::max(lengths), how));
  }
  shape.insert(shape.end(), layout.shape.begin(), layout.shape.end());

  at::ScalarType type = travels_as(layout);
  // Numbers that a user typed for a field of bytes need not be integers.
  const auto is_bytes = [](const Value& value) { return value.element == ElementType::uint8; };
  if (type == at::kByte && !std::ranges::all_of(values, is_bytes)) type = at::kFloat;
  const at::Tensor tensor = how.empty(shape, type);
  const size_t row_bytes = tensor.nbytes() / values.size();
  for (size_t i = 0; i < values.size(); ++i) {
    const std::span<std::byte> row = bytes_of(tensor).subspan(i * row_bytes, row_bytes);
    const size_t used = values[i].size() * tensor.itemsize();
    if (layout.ragged ? used > row_bytes : used != row_bytes) {
      throw InputError("an input has {}, and the model takes {}.", pluralize(values[i].size(), "number"),
                       product(layout.shape));
    }
    if (type == at::kByte) copy_as<uint8_t>(values[i], row);
    if (type == at::kLong) copy_as<int64_t>(values[i], row);
    if (type == at::kFloat) {
      data_.fields[field].standardize(values[i],
                                      row_of<float>(tensor, static_cast<int64_t>(i)).first(values[i].size()));
    }
    std::ranges::fill(row.subspan(used), std::byte{0});
    if (type == at::kLong && field == padding_.field) {
      std::ranges::fill(row_of<int64_t>(tensor, static_cast<int64_t>(i)).subspan(values[i].size()),
                        padding_.id);
    }
  }
  list_field(field, batch);
  batch.tensors.push_back(tensor);
  if (layout.ragged) batch.tensors.push_back(at::tensor(lengths));
}

/// A CPU gets floats, normalised while each image is still in its cache. A GPU gets bytes, which are smaller.
at::Tensor FieldReader::add_images(size_t field, int64_t count, const Collation& how, Batch& batch) const {
  list_field(field, batch);
  const int64_t side = images_.side(how.epoch || how.is_trial);
  return batch.tensors.emplace_back(how.empty({count, side, side, 3}, how.gpu ? at::kByte : at::kFloat));
}

at::Tensor FieldReader::unpack_images(const at::Tensor& images) const {
  if (images.is_floating_point()) return as_stored_ ? images.permute({0, 3, 1, 2}).contiguous() : images;
  if (!normalization_.defined()) {
    const auto on_host = [](std::span<const float> values) {
      return at::tensor(at::ArrayRef(values.data(), values.size()));
    };
    normalization_ = at::stack({on_host(images_.scales()), on_host(images_.shifts())}).to(images.device());
  }
  // One kernel converts to float, normalises and, for a user's model, puts the channels first.
  const at::Tensor pixels = as_stored_ ? images.permute({0, 3, 1, 2}) : images;
  const at::Tensor by_channel = as_stored_ ? normalization_.view({2, 3, 1, 1}) : normalization_;
  at::Tensor result = at::empty(pixels.sizes(), normalization_.options());
  at::addcmul_out(result, by_channel[1], pixels, by_channel[0]);
  return result;
}

std::vector<FieldReader::Field> FieldReader::unpack(const Batch& batch) const {
  std::vector<Field> fields;
  auto next = batch.tensors.begin();
  for (const int64_t index : batch.on_host.at(0)) {
    const FieldSpec& spec = data_.fields.at(index);
    Field& field = fields.emplace_back(Field{.name = spec.name, .values = *next++});
    if (spec.layout.encoded) {
      const bool has_patches = augment_.erase > 0 && !field.values.is_floating_point();
      field.values = unpack_images(field.values);
      if (has_patches) {
        field.values.masked_fill_(tasks::patch_mask(*next++, field.values, row_axis(index)), 0);
      }
    } else if (spec.layout.ragged) {
      field.lengths = *next++;
    } else if (spec.layout.element == ElementType::uint8) {
      field.values = as_stored_ ? field.values.to(at::kLong) : field.values / 255;
    }
  }
  return fields;
}

}  // namespace dtrain
