#pragma once

#include "dtrain/tasks/task.hpp"

namespace dtrain {

/// Makes tensors of a batch's fields, whatever their types and shapes: it pads ragged ones with zeros,
/// decodes pictures, and augments.
class FieldReader {
 public:
  /// Reads the fields at these places of the data. With `as_stored`, whole numbers become int64 and pictures
  /// are [batch, 3, size, size]. Without, all are float32, bytes are divided by 255, and pictures have their
  /// channels last. Throws InputError if the config asks for an augmentation that they cannot have.
  FieldReader(const TaskSetup& setup, std::vector<size_t> fields, bool as_stored);

  /// One field on the device, as the model gets it.
  struct Field {
    std::string name;
    at::Tensor values;
    /// int64 [batch] if the field is ragged; else undefined.
    at::Tensor lengths;
  };

  /// These two put tensors in `batch`, on any thread. They must be its first.
  void read(const Samples& samples, const Collation& how, Batch& batch) const;
  /// The samples may all lack some of the fields.
  void stack(std::span<const Inputs> samples, Batch& batch) const;
  /// The fields of such a batch, once it is on the device. Pictures that travelled as bytes are normalised
  /// here, so only this gives them as the model takes them.
  [[nodiscard]] std::vector<Field> unpack(const Batch& batch) const;

  /// Under their names, with NAME_length for ragged ones.
  static NamedTensors named(const std::vector<Field>& fields);

  /// The shape of one sample of a field that is not ragged.
  [[nodiscard]] std::vector<int64_t> shape_of(size_t field) const;

 private:
  [[nodiscard]] at::ScalarType travels_as(const FieldLayout& layout) const;
  void add(size_t field, std::span<const Value> values, const Collation& how, Batch& batch) const;
  /// Adds a tensor for them to the batch, and returns it.
  at::Tensor add_pictures(size_t field, int64_t count, const Collation& how, Batch& batch) const;
  [[nodiscard]] at::Tensor unpack_pictures(const at::Tensor& pictures) const;

  DataSpec data_;
  std::vector<size_t> fields_;
  bool as_stored_;
  AugmentConfig augment_;
  int64_t picture_size_;
  PictureLoader pictures_;
  /// The scales and shifts of red, green and blue on the GPU, [2, 3]. They are uploaded at their first use,
  /// which must not be in a capture, and are never replaced, since graphs hold their address.
  mutable at::Tensor normalization_;
};

}  // namespace dtrain
