#include "dtrain/models/user_yolo.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/models/image_layers.hpp"
#include "exported_model.hpp"

namespace dtrain::models {
namespace {

using Outputs = std::span<const pt2::Output>;

constexpr int64_t kEdgeChannels = 4 * Yolo::kBins;

/// The maps of one list share their name up to its last dot, as "1.0" and "1.1" do.
std::vector<size_t> list_sizes(Outputs outputs) {
  const auto list_of = [&](size_t i) { return outputs[i].name.substr(0, outputs[i].name.rfind('.') + 1); };
  std::vector<size_t> sizes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i == 0 || list_of(i) != list_of(i - 1)) sizes.push_back(0);
    ++sizes.back();
  }
  return sizes;
}

/// Returns the strides of the maps that the model gives for the example `image`.
std::vector<int64_t> checked_strides(const std::string& file, Outputs outputs, std::span<const int64_t> image,
                                     int64_t classes) {
  const auto is_map = [](const pt2::Output& one) {
    return one.shape.size() == 4 && one.shape[1] > kEdgeChannels;
  };
  if (!std::ranges::all_of(outputs, is_map) || list_sizes(outputs).size() > 2) {
    const auto text = [](const pt2::Output& one) { return one.name + ": " + shape_text(one.shape); };
    throw InputError(
        "{} returns {}, but task detect needs a list of maps [batch, 4 × 16 + classes, h, w], one for each "
        "stride, in training and in evaluation; or two such lists. Wrap it to return those, and export it "
        "again. Save one of torchvision's detectors with torch.jit.script, and give --task script for a "
        "model with its own loss.",
        file, join_abbreviated(c10::fmap(outputs, text)));
  }
  std::vector<int64_t> strides;
  for (const auto& [name, shape] : outputs) {
    if (shape[1] != kEdgeChannels + classes) {
      throw InputError(
          "{} has maps of {} channels, which is 4 × 16 and {}, but the data has {}. Build the model for that "
          "many, as with nc={}.",
          file, shape[1], pluralize(shape[1] - kEdgeChannels, "class"), classes, classes);
    }
    const int64_t stride = image[2] / std::max<int64_t>(shape[2], 1);
    if (shape[2] * stride != image[2] || shape[3] * stride != image[3]) {
      throw InputError(
          "{} gives a map of {} × {} for its example of {} × {}, which is no whole stride. Export it with an "
          "example whose sides are multiples of its largest stride.",
          file, shape[2], shape[3], image[2], image[3]);
    }
    strides.push_back(stride);
  }
  return strides;
}

Yolo::Output joined_maps(std::span<const at::Tensor> maps, int64_t height) {
  std::vector<Yolo::Level> levels;
  for (const at::Tensor& map : maps) {
    const at::Tensor cells = map.permute({0, 2, 3, 1}).to(at::kFloat);
    const std::vector<at::Tensor> parts =
        cells.split_with_sizes({kEdgeChannels, map.size(1) - kEdgeChannels}, 3);
    levels.push_back({.logits = parts[1], .edges = parts[0], .stride = height / map.size(2)});
  }
  return Yolo::Output::of(levels);
}

}  // namespace

bool is_exported(const std::string& bytes) { return pt2::Archive::in_memory(bytes, "model.file") != nullptr; }

UserYolo::UserYolo(std::shared_ptr<UserModel> model, int64_t classes) : model_(std::move(model)) {
  auto& graph = dynamic_cast<exported::ExportedModel&>(*model_);
  const std::span<const pt2::Package::Example> examples = graph.examples();
  const std::vector<int64_t>& image = examples.front().shape;
  if (examples.size() != 1 || image.size() != 4 || image[1] != 3) {
    throw InputError(
        "{} was exported with {} of the shape {}, but task detect gives one: [batch, 3, height, width]. "
        "Export it with such an example, or give --task script for a model with its own loss.",
        graph.file(), pluralize(std::ssize(examples), "argument"), shape_text(image));
  }
  for (const bool training : {true, false}) {
    for (const int64_t stride : checked_strides(graph.file(), graph.outputs(training), image, classes)) {
      size_multiple_ = std::lcm(size_multiple_, stride);
    }
  }
  head_sizes_ = list_sizes(graph.outputs(/*training=*/true));
  for (const size_t axis : {2, 3}) fixed_size_.at(axis - 2) = graph.fixed_size(axis).value_or(0);
  graph.take_images(list_sizes(graph.outputs(/*training=*/false)).back());
}

std::vector<Yolo::Output> UserYolo::forward(const at::Tensor& images, Dropout& dropout) const {
  const std::vector<at::Tensor> maps =
      dynamic_cast<exported::ExportedModel&>(*model_).forward_all(layers::channels_second(images), dropout);
  std::vector<Yolo::Output> heads;
  std::span rest(maps);
  for (const size_t size : model_->is_training() ? head_sizes_ : std::vector{maps.size()}) {
    heads.push_back(joined_maps(rest.first(size), images.size(1)));
    rest = rest.subspan(size);
  }
  return heads;
}

}  // namespace dtrain::models
