#include "batcher.hpp"

#include <ATen/ATen.h>

#include "dtrain/loader/masks.hpp"

namespace dtrain::tasks {
namespace {

/// The order of a batch's tensors.
enum DetectionPart : uint8_t { kPixels, kCorners, kObjectLabels, kMasks };
enum DetectionHostPart : uint8_t { kFrameSizes, kSourceSizes, kObjectCounts };

/// The number of objects is padded to a multiple of this, so that batches have few different shapes.
constexpr int64_t kObjectMultiple = 8;

loader::detection::Canvas canvas_of(const at::Tensor& rows) {
  return {.pixels = rows.data_ptr<uint8_t>(), .stride = rows.stride(0)};
}

at::Tensor filled_bytes(at::IntArrayRef shape, uint8_t value, const Collation& how) {
  at::Tensor bytes = how.empty(shape, at::kByte);
  std::fill_n(bytes.data_ptr<uint8_t>(), bytes.numel(), value);
  return bytes;
}

std::vector<int64_t> sides_of(std::span<const images::Size> sizes) {
  std::vector<int64_t> sides;
  for (const images::Size size : sizes) sides.insert(sides.end(), {size.width, size.height});
  return sides;
}

/// For each object, a list with the first pixel and the end of each of its runs.
Json true_runs_of(const loader::detection::Tile& tile, size_t objects) {
  const loader::detection::MaskRenderer renderer(tile);
  Json masks = Json::array();
  for (size_t i = 0; i < objects; ++i) {
    std::vector<int64_t> edges;
    for (const Range run : renderer.original_runs(i)) edges.insert(edges.end(), {run.begin, run.end});
    masks.push_back(edges);
  }
  return masks;
}

images::Size size_in(const Batch& batch, DetectionHostPart part, int64_t sample) {
  return {.width = batch.on_host[part][2 * sample], .height = batch.on_host[part][(2 * sample) + 1]};
}

}  // namespace

DetectionBatcher::DetectionBatcher(const TaskSetup& setup, const Detector& detector)
    : layout_builder_(setup.image, setup.augment),
      classes_(setup.data.target().ids),
      size_multiple_(detector.size_multiple()),
      with_masks_(detector.learns_masks()),
      max_tiles_(size_t{setup.augment.mosaic > 0 ? 4U : 1U} * (setup.augment.mixup > 0 ? 2 : 1)) {}

images::Size DetectionBatcher::canvas_for(std::span<const images::Size> frames) const {
  images::Size canvas;
  for (const images::Size frame : frames) {
    canvas = {.width = std::max(canvas.width, round_up(frame.width, size_multiple_)),
              .height = std::max(canvas.height, round_up(frame.height, size_multiple_))};
  }
  return canvas;
}

Batch DetectionBatcher::blank_batch(std::span<const images::Size> frames,
                                    std::span<const images::Size> sources, const Collation& how) const {
  const images::Size canvas = canvas_for(frames);
  const at::Tensor pixels = filled_bytes({std::ssize(frames), canvas.height, canvas.width, images::kChannels},
                                         loader::detection::kPadValue, how);
  return {
      .samples = std::ssize(frames), .tensors = {pixels}, .on_host = {sides_of(frames), sides_of(sources)}};
}

Batch DetectionBatcher::collate(const Samples& samples, const Collation& how) const {
  std::vector<loader::detection::FrameLayout> all;
  std::vector<images::Size> frames;
  std::vector<images::Size> sources;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    all.push_back(how.epoch ? layout_builder_.augmented(sample, samples.data(),
                                                        how.epoch->with(sample.position), !how.closing)
                            : layout_builder_.plain(sample));
    loader::detection::FrameLayout& layout = all.back();
    if (how.trial_frame) {
      layout.frame = canvas_for(std::array{layout.frame, *how.trial_frame});
      layout.tiles.resize(max_tiles_, loader::detection::Tile(layout.tiles.front()));
    }
    frames.push_back(layout.frame);
    sources.push_back(loader::detection::size_of(*sample.shard, sample.index));
  }
  Batch batch = blank_batch(frames, sources, how);
  for (int64_t i = 0; i < batch.samples; ++i) {
    loader::detection::render(all[i], how.cache, canvas_of(batch.tensors[kPixels][i]));
  }
  add_targets(all, how, batch);
  // The trial batch uses the highest class, so that a user's model with too few classes fails at start-up.
  if (how.trial_frame) {
    batch.tensors[kObjectLabels].masked_fill_(batch.tensors[kObjectLabels] >= 0, classes_ - 1);
  }
  if (how.scored) add_ground_truth(all, batch);
  return batch;
}

void DetectionBatcher::add_targets(std::span<const loader::detection::FrameLayout> layouts,
                                   const Collation& how, Batch& batch) const {
  std::vector<std::vector<loader::detection::Object>> objects;
  std::vector<int64_t>& counts = batch.on_host.emplace_back();
  for (const loader::detection::FrameLayout& layout : layouts) {
    counts.push_back(std::ssize(objects.emplace_back(loader::detection::visible_objects(layout))));
  }
  const int64_t capacity = round_up(std::max<int64_t>(std::ranges::max(counts), 1), kObjectMultiple);
  const at::Tensor pixels = batch.tensors[kPixels];
  const at::Tensor corners = at::zeros({batch.samples, capacity, 4});
  const at::Tensor labels = at::full({batch.samples, capacity}, -1, at::kLong);
  const at::Tensor masks =
      with_masks_ ? filled_bytes({sum(counts), pixels.size(1), pixels.size(2)}, 0, how) : at::Tensor();
  for (int64_t i = 0, drawn = 0; i < batch.samples; ++i) {
    std::vector<std::vector<int64_t>> ids;
    std::vector<loader::detection::MaskRenderer> renderers;
    for (const loader::detection::Tile& tile : layouts[i].tiles) {
      ids.push_back(read_ids(tile.sample, kTarget, Role::objects, classes_));
      if (with_masks_) renderers.emplace_back(tile);
    }
    auto* corner = corners[i].data_ptr<float>();
    auto* label = labels[i].data_ptr<int64_t>();
    for (const auto& [tile, index, box] : objects[i]) {
      for (const double edge : {box.left, box.top, box.right(), box.bottom()}) {
        *corner++ = static_cast<float>(edge);
      }
      *label++ = ids[tile][index];
      if (with_masks_) renderers[tile].draw(index, canvas_of(masks[drawn++]));
    }
  }
  batch.tensors.insert(batch.tensors.end(), {corners, labels});
  if (with_masks_) batch.tensors.push_back(masks);
}

void DetectionBatcher::add_ground_truth(std::span<const loader::detection::FrameLayout> layouts,
                                        Batch& batch) const {
  for (const loader::detection::FrameLayout& layout : layouts) {
    const loader::detection::Tile& tile = layout.tiles.front();
    const Sample& sample = tile.sample;
    Json boxes = Json::array();
    for (const Box& box : loader::detection::boxes_of(sample)) {
      boxes.push_back({box.left, box.top, box.width, box.height});
    }
    const std::optional<Value> flags = sample.shard->read_other("difficult", sample.index);
    std::vector<double> difficult = flags ? flags->numbers() : std::vector<double>();
    difficult.resize(boxes.size());
    Json truth = {{"id", std::llround(sample.read(loader::detection::kId).numbers().at(0))},
                  {"position", sample.position},
                  {"boxes", boxes},
                  {"labels", read_ids(sample, kTarget, Role::objects, classes_)},
                  {"areas", sample.read(loader::detection::kArea).numbers()},
                  {"crowds", sample.read(loader::detection::kCrowd).numbers()},
                  {"difficult", difficult}};
    if (with_masks_) truth["masks"] = true_runs_of(tile, boxes.size());
    Json::to_cbor(truth, batch.references.emplace_back());
  }
}

Batch DetectionBatcher::collate_inputs(std::span<const Inputs> samples) const {
  try {
    std::vector<images::Size> frames;
    std::vector<images::Size> sources;
    for (const Inputs& inputs : samples) {
      sources.push_back(images::EncodedImage(inputs.at(kInput).bytes).size());
      frames.push_back(layout_builder_.fit(sources.back()).whole.size);
    }
    Batch batch = blank_batch(frames, sources, {});
    for (int64_t i = 0; i < batch.samples; ++i) {
      loader::detection::render(samples[i].at(kInput).bytes, layout_builder_.levels(), placement(batch, i),
                                canvas_of(batch.tensors[kPixels][i]));
    }
    return batch;
  } catch (const InputError& error) {
    throw InputError("{}. Give a whole image file.", error.what());
  }
}

DetectorInput DetectionBatcher::detector_input(const Batch& batch, Range samples) const {
  const auto rows_of = [&](DetectionPart part) {
    return batch.tensors[part].slice(0, samples.begin, samples.end);
  };
  DetectorInput input{.pixels = rows_of(kPixels)};
  for (int64_t i = samples.begin; i < samples.end; ++i) {
    input.frames.push_back(size_in(batch, kFrameSizes, i));
    input.sources.push_back(size_in(batch, kSourceSizes, i));
  }
  if (batch.tensors.size() == 1) return input;
  const std::span<const int64_t> counts = batch.on_host[kObjectCounts];
  input.counts.assign(counts.begin() + samples.begin, counts.begin() + samples.end);
  input.corners = rows_of(kCorners);
  input.labels = rows_of(kObjectLabels);
  if (with_masks_) {
    input.masks = batch.tensors[kMasks].narrow(0, sum(counts.first(samples.begin)), sum(input.counts));
  }
  return input;
}

std::vector<DetectionBatcher::SubBatch> DetectionBatcher::split_by_canvas(const Batch& batch) const {
  const auto canvas = [&](int64_t sample) {
    return canvas_for(std::array{size_in(batch, kFrameSizes, sample)});
  };
  std::vector<SubBatch> all;
  for (Range samples; samples.begin < batch.samples; samples.begin = samples.end) {
    const images::Size size = canvas(samples.begin);
    while (samples.end < batch.samples && canvas(samples.end) == size) ++samples.end;
    SubBatch& run =
        all.emplace_back(SubBatch{.first = samples.begin, .input = detector_input(batch, samples)});
    run.input.pixels = run.input.pixels.slice(1, 0, size.height).slice(2, 0, size.width).contiguous();
  }
  return all;
}

loader::detection::Placement DetectionBatcher::placement(const Batch& batch, int64_t sample) const {
  return layout_builder_.fit(size_in(batch, kSourceSizes, sample));
}

metrics::coco::Image DetectionBatcher::ground_truth(const Batch& batch, int64_t sample) {
  const Json json = Json::from_cbor(batch.references.at(sample));
  metrics::coco::Image image{.id = json["id"], .position = json["position"]};
  for (size_t i = 0; const Json& box : json["boxes"]) {
    image.truths.push_back({.box = {box[0], box[1], box[2], box[3]},
                            .area = json["areas"][i],
                            .label = json["labels"][i],
                            .crowd = json["crowds"][i] != 0,
                            .difficult = json["difficult"][i] != 0});
    ++i;
  }
  return image;
}

std::vector<metrics::Mask> DetectionBatcher::true_masks(const Batch& batch, int64_t sample) {
  const Json json = Json::from_cbor(batch.references.at(sample));
  const images::Size size = size_in(batch, kSourceSizes, sample);
  std::vector<metrics::Mask> masks;
  for (const Json& edges : json.at("masks")) {
    std::vector<Range> runs;
    for (size_t i = 0; i < edges.size(); i += 2) runs.push_back({.begin = edges[i], .end = edges[i + 1]});
    masks.emplace_back(size.height, size.width, std::move(runs));
  }
  return masks;
}

}  // namespace dtrain::tasks
