#include "dtrain/inference/drawing.hpp"

#include "dtrain/convert/run_lengths.hpp"
#include "dtrain/core/bytes.hpp"
#include "dtrain/images/png_encoder.hpp"
#include "dtrain/io/byte_reader.hpp"
#include "dtrain/tasks/labelled_images.hpp"
#include "inference/prediction.hpp"

namespace dtrain::inference {
namespace {

constexpr int64_t kJpegQuality = 92;
/// A sheet's PNG names this as its software, which tells it from a user's own image.
constexpr const char* kSheetMark = "dtrain inspect";
/// A batch gets either mixup or CutMix, so a sheet needs many batches to show both.
constexpr int64_t kLargestSheetBatch = 2;

drawing::Object predicted_object(const Json& object, std::span<const std::string> names) {
  const Json& box = object.at("box");
  const std::string counts = object.contains("mask") ? object["mask"].at("counts") : "";
  return {.box = {.left = box.at(0), .top = box.at(1), .width = box.at(2), .height = box.at(3)},
          .name = drawing::ClassName::of(object.at("label"), names),
          .score = object.at("score").get<double>(),
          .mask_runs = convert::decode_rle(counts).value_or(std::vector<int64_t>())};
}

/// Draws one position from each of `count` equal parts of a dataset. A user's own files may be sorted by
/// class, or go through the classes in turn, so neither the first samples nor evenly spaced ones would do.
std::vector<int64_t> spread_positions(int64_t count, int64_t size, RandomKey key) {
  RandomGenerator random(key.with("sheet"));
  std::vector<int64_t> positions(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * size / count;
    positions[i] = begin + random.below(((i + 1) * size / count) - begin);
  }
  // Neighbours on the sheet are mixed with each other, so they are shuffled as in training.
  random.shuffle(std::span(positions));
  return positions;
}

}  // namespace

void draw_prediction(std::span<const std::byte> encoded, const DataSpec& spec, const std::string& answer,
                     const fs::path& file) {
  if (fs::exists(file)) throw InputError("{} exists. Remove it, or give another --draw.", file.string());
  const Json line = Json::parse(answer);
  std::vector<drawing::Object> objects;
  for (const Json& object : line.at("objects")) {
    objects.push_back(predicted_object(object, spec.target().legend.classes));
  }
  const images::Image image =
      drawing::draw_objects(images::EncodedImage(encoded, spec.levels).decode(), objects);
  io::make_folder(file.parent_path());
  io::write_atomically(file, as_text(images::encode_jpeg(image.view(), kJpegQuality)));
}

void SheetRequest::check() const {
  constexpr int64_t kHeadBytes = 128;
  if (lower_case(file.extension().string()) != ".png") {
    throw InputError("--draw {} does not end in .png. Name the file for the sheet, such as sheet.png.",
                     excerpt(file.string()));
  }
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(file, absent))) return;
  if (images::is_png(file) && io::ByteReader(file).read(kHeadBytes).find(kSheetMark) != std::string::npos) {
    return;
  }
  throw InputError("{} is not a sheet that dtrain drew, so it is left as it is. Give another --draw.",
                   file.string());
}

int64_t draw_samples(const SheetRequest& request, const tasks::ConfiguredTask& configured, const Task& task,
                     const DataSpec& spec, const Dataset& data, const Collation& how, int64_t batch) {
  tasks::check_has_images(configured, spec);
  std::vector<int64_t> positions =
      spread_positions(std::min(request.samples, data.size()), data.size(), how.epoch.value_or(RandomKey()));
  // A detector's images do not depend on each other, and alone each gets the least padding.
  const int64_t at_once = configured.detects() ? 1 : std::clamp<int64_t>(batch, 1, kLargestSheetBatch);
  std::vector<drawing::LabelledImage> all;
  while (all.size() < positions.size()) {
    const std::span rest = std::span(positions).subspan(all.size());
    const Samples samples(data, rest.first(std::min(at_once, std::ssize(rest))));
    const NamedTensors view = task.view(task.collate(samples, how));
    for (drawing::LabelledImage& image : tasks::labelled_images(configured, spec, view)) {
      image.title = sample_name(data.at(positions.at(all.size())));
      all.push_back(std::move(image));
    }
  }
  io::make_folder(fs::absolute(request.file).parent_path());
  io::write_atomically(request.file,
                       images::encode_png(drawing::draw_sheet(std::move(all)).view(), kSheetMark));
  return std::ssize(positions);
}

}  // namespace dtrain::inference
