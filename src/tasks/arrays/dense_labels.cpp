#include "dense_labels.hpp"

#include <ATen/ATen.h>

#include "tasks/conversions.hpp"

namespace dtrain::tasks {

DenseLabels::DenseLabels(const TaskSetup& setup)
    : input_(setup.data.input()),
      target_(setup.data.target()),
      shape_(target_.layout.shape),
      augment_(setup.augment) {
  std::erase(shape_, 1);
}

std::optional<DenseLabels> DenseLabels::of(const TaskSetup& setup) {
  const FieldLayout& layout = setup.data.target().layout;
  if (!layout.ragged && product(layout.shape) == 1) return std::nullopt;
  DenseLabels labels(setup);
  if (labels.is_sequence() || !setup.data.has_images()) return labels;
  throw InputError(
      "the target has a label for each pixel, but the input is encoded images, which are resized and cropped "
      "without "
      "their labels. Store the images as arrays of the labels' height and width, as dtrain.write_shards "
      "does.");
}

at::Tensor DenseLabels::read(const Samples& samples, const Collation& how, const FieldReader& inputs) const {
  std::vector<Ids> rows;
  int64_t longest = 0;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    Ids& row = rows.emplace_back(read_ids(sample, kTarget, Role::labels, target_.ids));
    // The input was augmented with this same key.
    if (how.epoch && augment_.changes_images() && has_same_pixels(input_, target_)) {
      loader::augment(std::as_writable_bytes(std::span(row)), target_.layout.shape, augment_,
                      how.epoch->with(sample.position), std::as_bytes(std::span(&kIgnoredLabel, 1)));
    }
    if (!target_.layout.ragged) continue;
    const int64_t length = sample.shard->length(kTarget, sample.index);
    longest = std::max(longest, length);
    if (!input_.has_lengths() || length == sample.shard->length(kInput, sample.index)) continue;
    throw InputError(
        "{} has {} for an input of length {}. Give one for each, with -100 for those that are to be ignored.",
        sample.place(), pluralize(length, "label"), sample.shard->length(kInput, sample.index));
  }
  std::vector<int64_t> shape = shape_;
  if (target_.layout.ragged) shape.insert(shape.begin(), inputs.padded_length(longest, how));
  shape.insert(shape.begin(), samples.size());
  at::Tensor labels = how.empty(shape, at::kLong).fill_(kIgnoredLabel);
  for (int64_t i = 0; i < samples.size(); ++i) std::ranges::copy(rows[i], labels[i].data_ptr<int64_t>());
  return labels;
}

at::Tensor DenseLabels::classes_last(const at::Tensor& output, int64_t samples,
                                     const at::Tensor& labels) const {
  const int64_t axes = std::ssize(shape_) + (target_.layout.ragged ? 3 : 2);
  if (output.dim() == axes && output.size(0) == samples && output.is_floating_point()) {
    // A convolution along a sequence of one length puts its classes second.
    const bool are_last = is_sequence() && (target_.layout.ragged || output.size(1) == shape_.front());
    at::Tensor logits = are_last ? output : output.movedim(1, -1);
    if (logits.size(-1) >= target_.ids &&
        (!labels.defined() || logits.sizes().slice(0, axes - 1) == labels.sizes())) {
      return logits;
    }
  }
  throw InputError(
      "the model returned {} for {}, but the target is {}, so it needs logits of shape {} with at least {}. "
      "Change its "
      "last layer; or if the target is a one-hot row, store the class's id instead.",
      shape_text(output.sizes()),
      labels.defined() ? "labels of shape " + shape_text(labels.sizes()) : pluralize(samples, "sample"),
      target_.layout.str(), is_sequence() ? "[batch, length, classes]" : "[batch, classes, height, width]",
      pluralize(target_.ids, "class"));
}

}  // namespace dtrain::tasks
