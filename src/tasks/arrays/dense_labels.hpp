#pragma once

#include "dtrain/tasks/fields.hpp"

namespace dtrain::tasks {

/// The target of classify where it has a label for each pixel or token.
class DenseLabels {
 public:
  /// Returns nullopt if the target is one label. Throws InputError if the labels cannot go with the input.
  static std::optional<DenseLabels> of(const TaskSetup& setup);

  /// Returns int64 [batch, ...], flipped and shifted like the input, with kIgnoredLabel in any padding.
  [[nodiscard]] at::Tensor read(const Samples& samples, const Collation& how,
                                const FieldReader& inputs) const;
  /// Returns a model's output with the classes on the last axis. Throws InputError unless it has the logits
  /// of each of the `labels`, which may be undefined.
  [[nodiscard]] at::Tensor classes_last(const at::Tensor& output, int64_t samples,
                                        const at::Tensor& labels) const;
  /// Whether the labels form a sequence, and not an image or a volume.
  [[nodiscard]] bool is_sequence() const { return shape_.size() + (target_.layout.ragged ? 1 : 0) == 1; }

 private:
  explicit DenseLabels(const TaskSetup& setup);

  FieldSpec input_;
  FieldSpec target_;
  /// The shape of a sample's labels, or of one row of ragged ones, without the axes of size 1.
  std::vector<int64_t> shape_;
  loader::AugmentConfig augment_;
};

}  // namespace dtrain::tasks
