#include "dtrain/tasks/labelled_images.hpp"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

using drawing::ClassName;
using drawing::LabelledImage;

/// An array with more channels than this is a volume or a sequence.
constexpr int64_t kMostShownChannels = 16;
/// A caption lists this many of an image's classes, of its target's values, or of its fields.
constexpr int64_t kMostCaptions = 4;

bool is_channels_first_array(std::span<const int64_t> shape) {
  return loader::has_channels_first(shape) || (shape.size() == 3 && shape[2] > kMostShownChannels);
}

bool is_image_field(const FieldSpec& field) {
  const FieldLayout& layout = field.layout;
  const std::vector<int64_t>& shape = layout.shape;
  if (layout.encoded) return true;
  if (layout.ragged || shape.size() < 2 || shape.size() > 3) return false;
  const size_t rows = is_channels_first_array(shape) ? 1 : 0;
  return shape[rows] > 1 && shape[rows + 1] > 1 && (rows == 0 || shape[0] <= kMostShownChannels);
}

/// Among several fields, the largest is likeliest to be the image, and of two alike, integers are its mask.
auto likeness_to_image(const FieldSpec& field) {
  const FieldLayout& layout = field.layout;
  return std::tuple(is_image_field(field), layout.encoded, product(layout.shape), is_float(layout.element));
}

const FieldSpec& shown_field(const ConfiguredTask& task, const DataSpec& data) {
  const size_t likeliest = std::ranges::max(
      task.kind().inputs(data), {}, [&](size_t index) { return likeness_to_image(data.fields[index]); });
  if (is_image_field(data.fields[likeliest])) return data.fields[likeliest];
  throw InputError(
      "--draw needs images, but the input of task {} is {}. An image is encoded, or an array of [height, "
      "width] with up to {} channels first or last. Leave --draw out.",
      task.kind().name, data.input().layout.str(), kMostShownChannels);
}

/// Returns an undefined tensor if the view has none of this name.
at::Tensor viewed(const NamedTensors& view, std::string_view name) {
  const auto found = std::ranges::find_if(view, [&](const auto& entry) { return entry.first == name; });
  return found == view.end() ? at::Tensor() : found->second;
}

/// Undoes `FieldSpec::standardize` on a batch.
at::Tensor unstandardized(const at::Tensor& batch, const FieldSpec& field) {
  if (field.mean.empty()) return batch.to(at::kDouble);
  const at::Tensor groups = batch.to(at::kDouble).reshape({-1, std::ssize(field.mean)});
  return ((groups * at::tensor(field.deviation)) + at::tensor(field.mean)).view(batch.sizes());
}

/// Real numbers from 0 to 1 are taken as they are. Any others are stretched over the batch's range.
at::Tensor stretched(const at::Tensor& values) {
  constexpr double kRounding = 1e-4;
  const at::Tensor finite = values.masked_select(values.isfinite());
  if (finite.numel() == 0) return values;
  const auto least = finite.min().item<double>();
  const auto most = finite.max().item<double>();
  if (least >= -kRounding && most <= 1 + kRounding) return values;
  return (values - least) / (most - least);
}

/// Returns the batch's images as [batch, height, width, channels], with levels from 0 to 1.
at::Tensor levels_of(const at::Tensor& batch, const FieldSpec& field, const loader::ImageConfig& config) {
  if (field.layout.encoded) {
    const at::Tensor pixels = batch.size(3) == images::kChannels ? batch : batch.permute({0, 2, 3, 1});
    return (pixels * at::tensor(config.std)) + at::tensor(config.mean);
  }
  at::Tensor values = unstandardized(batch, field);
  if (values.dim() == 3) values = values.unsqueeze(3);
  if (is_channels_first_array(field.layout.shape)) values = values.permute({0, 2, 3, 1});
  values = values.slice(3, 0, values.size(3) < images::kChannels ? 1 : images::kChannels);
  if (field.layout.element != ElementType::uint8) return stretched(values);
  // A built-in model gets bytes divided by 255, and a user's model gets them as integers.
  return batch.is_floating_point() ? values : values / 255;
}

std::vector<LabelledImage> unlabelled_images(const at::Tensor& levels) {
  std::vector<LabelledImage> all;
  const images::Size size{.width = levels.size(2), .height = levels.size(1)};
  for (const at::Tensor& one : levels.unbind()) {
    const at::Tensor bytes = (one.nan_to_num().clamp(0, 1) * 255).round().to(at::kByte);
    all.push_back({.image = images::Image(size)});
    at::from_blob(all.back().image.row(0), {size.height, size.width, images::kChannels}, at::kByte)
        .copy_(bytes);
  }
  return all;
}

std::vector<int64_t> runs_of_mask(const at::Tensor& mask) {
  std::vector<int64_t> runs = {0};
  for (const uint8_t inside : to_vector<uint8_t>(mask.t().to(at::kByte))) {
    if ((inside != 0) == (runs.size() % 2 == 1)) runs.push_back(0);
    ++runs.back();
  }
  return runs;
}

std::vector<LabelledImage> images_with_objects(const NamedTensors& view, std::span<const std::string> names) {
  const at::Tensor images = viewed(view, "images");
  const at::Tensor labels = viewed(view, "labels");
  const at::Tensor corners = viewed(view, "corners");
  const at::Tensor masks = viewed(view, "masks");
  if (!images.defined() || !labels.defined() || !corners.defined()) return {};
  std::vector<LabelledImage> all = unlabelled_images(images);
  for (int64_t i = 0, mask = 0; i < std::ssize(all); ++i) {
    const Ids own = to_vector(labels[i]);
    for (int64_t j = 0; j < std::ssize(own) && own[j] >= 0; ++j) {
      const std::vector<double> at = to_vector<double>(corners[i][j].to(at::kDouble));
      all[i].objects.push_back(
          {.box = {.left = at[0], .top = at[1], .width = at[2] - at[0], .height = at[3] - at[1]},
           .name = ClassName::of(own[j], names),
           .mask_runs = masks.defined() ? runs_of_mask(masks[mask++]) : Ids()});
    }
    all[i].captions.push_back({.text = pluralize(std::ssize(all[i].objects), "object")});
  }
  return all;
}

void add_label_caption(LabelledImage& image, int64_t label, std::optional<double> share,
                       std::span<const std::string> names) {
  const std::string text = share ? fmt::format(" ({:.0f}%)", 100 * *share) : "";
  if (label < 0) return image.captions.push_back({.text = "ignored" + text});
  image.captions.push_back({.name = ClassName::of(label, names), .text = text});
}

void add_single_labels(std::span<LabelledImage> all, const at::Tensor& labels, const NamedTensors& view,
                       std::span<const std::string> names) {
  const at::Tensor shares = viewed(view, kOwnShareView);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const auto share = shares.defined() ? std::optional(shares[i].item<double>()) : std::nullopt;
    add_label_caption(all[i], labels[i].item<int64_t>(), share, names);
    if (share) add_label_caption(all[i], viewed(view, kMixedLabelView)[i].item<int64_t>(), 1 - *share, names);
  }
}

/// The captions list the commonest classes. Labels on a coarser grid than the image's are stretched over it.
void add_dense_labels(LabelledImage& image, const at::Tensor& labels, std::span<const std::string> names) {
  std::map<int64_t, int64_t> counts;
  for (const int64_t label : to_vector(labels)) ++counts[label];
  std::vector<std::pair<int64_t, int64_t>> commonest(counts.begin(), counts.end());
  std::ranges::stable_sort(commonest, std::greater(), [](const auto& entry) { return entry.second; });
  const int64_t more = std::ssize(commonest) - kMostCaptions;
  if (more > 0) commonest.resize(kMostCaptions);
  for (const auto& [label, count] : commonest) {
    add_label_caption(image, label, static_cast<double>(count) / static_cast<double>(labels.numel()), names);
  }
  if (more > 0) image.captions.push_back({.text = fmt::format("and {} more", more)});
  if (labels.dim() != 2) return;
  const auto nearest = [](int64_t from, int64_t to) {
    return at::floor_divide(at::arange(to, at::kLong) * from, to);
  };
  const images::Size size = image.image.size();
  image.pixel_labels = to_vector(labels.index_select(0, nearest(labels.size(0), size.height))
                                     .index_select(1, nearest(labels.size(1), size.width)));
}

void add_targets_of(std::span<LabelledImage> all, const TaskKind& kind, const FieldSpec& field,
                    const NamedTensors& view) {
  const at::Tensor targets = viewed(view, field.name);
  if (!targets.defined()) return;
  const int64_t each = targets.numel() / std::ssize(all);
  if (kind.has_one_label() && each == 1) return add_single_labels(all, targets, view, field.legend.classes);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (kind.has_one_label()) {
      add_dense_labels(all[i], targets[i], field.legend.classes);
    } else if (each <= kMostCaptions) {
      for (const double value : to_vector<double>(unstandardized(targets[i], field))) {
        all[i].captions.push_back({.text = fmt::format("{:.5g}", value)});
      }
    }
  }
}

/// Task script has no target, so any field of a few numbers may be the label.
void add_small_fields(std::span<LabelledImage> all, const DataSpec& data, const NamedTensors& view) {
  for (const FieldSpec& field : data.fields) {
    const at::Tensor values = viewed(view, field.name);
    const int64_t each = product(field.layout.shape);
    if (!values.defined() || field.layout.ragged || field.layout.encoded || each > kMostCaptions ||
        std::ssize(all.front().captions) == kMostCaptions) {
      continue;
    }
    const bool is_label = each == 1 && !values.is_floating_point() && !field.legend.classes.empty() &&
                          !field.legend.classes_are_values();
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      if (is_label) {
        add_label_caption(all[i], values[i].item<int64_t>(), std::nullopt, field.legend.classes);
        continue;
      }
      const std::string numbers =
          values.is_floating_point()
              ? fmt::format("{:.4g}", fmt::join(to_vector<double>(unstandardized(values[i], field)), " "))
              : fmt::format("{}", fmt::join(to_vector(values[i]), " "));
      all[i].captions.push_back({.text = fmt::format("{}: {}", field.name, numbers)});
    }
  }
}

}  // namespace

void check_has_images(const ConfiguredTask& task, const DataSpec& data) { shown_field(task, data); }

std::vector<LabelledImage> labelled_images(const ConfiguredTask& task, const DataSpec& data,
                                           const NamedTensors& view) {
  const FieldSpec& field = shown_field(task, data);
  std::vector<LabelledImage> all;
  if (task.detects()) {
    all = images_with_objects(view, data.target().legend.classes);
  } else if (const at::Tensor batch = viewed(view, field.name); batch.defined()) {
    all = unlabelled_images(levels_of(batch, field, task.setup().image));
    if (data.has_target) {
      add_targets_of(all, task.kind(), data.target(), view);
    } else {
      add_small_fields(all, data, view);
    }
  }
  if (!all.empty()) return all;
  throw InputError("--draw finds no tensor named {} in what this plug-in's task returns from view. Add it.",
                   excerpt(task.detects() ? "images" : field.name));
}

}  // namespace dtrain::tasks
