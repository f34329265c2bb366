#pragma once

#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// Turns the fields of samples into batch tensors, whatever their types and shapes. It pads ragged fields
/// (those whose length differs between samples) with zeros, decodes images, and augments them.
class FieldReader {
 public:
  /// `fields` are indices in `setup.data.fields`. With `as_stored`, integers become int64 and images are
  /// [batch, 3, size, size]. Otherwise all fields are float32, bytes are divided by 255, and images have
  /// their channels last. Throws InputError if the config asks for an augmentation that does not apply.
  FieldReader(const TaskSetup& setup, std::vector<size_t> fields, bool as_stored);

  /// One field on the device, as the model gets it.
  using Field = models::ModelInput;

  /// Pads ragged fields as a user's model wants. Call it once the model has been told its inputs.
  void pad_for(const models::UserModel& model) {
    padding_ = {.to_longest = model.pads_to_longest(),
                .field = fields_.at(model.main_input()),
                .id = model.tokens().pad};
  }
  /// The length that a ragged field is padded to, if its longest sample has this length.
  [[nodiscard]] int64_t padded_length(int64_t longest, const Collation& how) const {
    return padding_.to_longest ? std::max<int64_t>(longest, 1)
                               : how.padded_length(std::max<int64_t>(longest, 1));
  }

  /// Appends the fields to `batch`, which must have no tensors yet. Call it from `Task::collate`.
  void read(const Samples& samples, const Collation& how, Batch& batch) const;
  /// Like `read`, for `Task::collate_inputs`. A field may be missing if it is missing from every sample.
  void stack(std::span<const Inputs> samples, Batch& batch) const;
  /// Returns the fields that `read` or `stack` put in a batch, once the batch is on the device. Always use
  /// this and not `Batch::tensors`, because images that were sent as bytes are normalised only here.
  [[nodiscard]] std::vector<Field> unpack(const Batch& batch) const;

  /// The shape of one sample of a field that is not ragged. An image's may differ in training.
  [[nodiscard]] std::vector<int64_t> shape_of(size_t field, bool training = false) const;
  /// The axis of the rows in what `unpack` gives for a field of images. The columns are on the next.
  [[nodiscard]] int64_t row_axis(size_t field) const;

 private:
  struct Padding {
    bool to_longest = false;
    /// This field is padded with `id`, if it holds integers.
    size_t field = kInput;
    int64_t id = 0;
  };

  [[nodiscard]] at::ScalarType travels_as(const FieldLayout& layout) const;
  void add(size_t field, std::span<const Value> values, const Collation& how, Batch& batch) const;
  [[nodiscard]] Value read_value(const Sample& sample, size_t field, std::optional<RandomKey> key,
                                 const Collation& how) const;
  void check_arrays(const TaskSetup& setup) const;
  void read_images(const Samples& samples, size_t field, const Collation& how, loader::ImageCache* cache,
                   Batch& batch) const;
  /// Appends an unfilled tensor for `count` images to the batch, and returns it.
  at::Tensor add_images(size_t field, int64_t count, const Collation& how, Batch& batch) const;
  [[nodiscard]] at::Tensor unpack_images(const at::Tensor& images) const;

  DataSpec data_;
  std::vector<size_t> fields_;
  bool as_stored_;
  loader::AugmentConfig augment_;
  Padding padding_;
  /// The field that holds utterances and its loader, if the config has any use for them.
  std::optional<size_t> features_;
  std::optional<loader::AudioLoader> audio_;
  loader::ImageLoader images_;
  /// The scale and shift of each colour channel on the GPU, [2, 3]. The tensor is uploaded at its first use,
  /// which must not be in a CUDA graph capture. It is never replaced, because graphs hold its address.
  mutable at::Tensor normalization_;
};

}  // namespace dtrain
