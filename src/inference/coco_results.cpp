// COCO's results file: one JSON list, with an entry for each object that a detector has found.
#include "inference/prediction_file.hpp"

namespace dtrain::inference {
namespace {

/// COCO names an image file by its id, as in 000000000139.jpg. Any other file is known by its path.
Json image_id_of(const Prediction& answer) {
  if (answer.image_id) return *answer.image_id;
  const std::string stem = fs::path(answer.name).stem().string();
  const bool is_digits = stem.find_first_not_of("0123456789") == std::string::npos;
  const std::optional<int64_t> number = is_digits ? parse_integer(stem) : std::nullopt;
  return number ? Json(*number) : Json(answer.name);
}

class CocoResults final : public PredictionFile {
 public:
  CocoResults(const fs::path& path, shards::FieldMetadata classes)
      : atomic_(path),
        file_(atomic_.temporary(), io::File::Mode::replace),
        model_classes_(std::move(classes)),
        category_ids_(model_classes_.category_ids) {
    file_.write("[");
  }

  std::optional<std::string> use_classes_of(const shards::FieldMetadata& data) override {
    const bool is_alike = !data.classes.empty() && data.classes == model_classes_.classes;
    category_ids_ = (is_alike ? data : model_classes_).category_ids;
    if (is_alike || data.classes.empty()) return std::nullopt;
    return "the data's classes are not the model's, so each category_id is the training set's. For the "
           "data's own ids, shard it with --like.";
  }

  void append(std::vector<Prediction> answers) override {
    std::string text;
    for (const Prediction& answer : answers) {
      if (answer.is_blank) continue;
      // The ids of VOC's and YOLO's images are dtrain's own, so only a name can lead back to the image.
      const Json image = {{"image_id", new_image_id(answer)}, {"image_name", answer.name}};
      const Json found = parse_json(answer.line);
      for (const Json& object : found.at("objects")) {
        text += (std::exchange(is_empty_, false) ? "\n" : ",\n") + to_json_line(entry_for(image, object));
      }
    }
    file_.write(text);
  }

  void close() override {
    file_.write("\n]\n");
    atomic_.commit();
  }

 private:
  Json new_image_id(const Prediction& answer) {
    Json id = image_id_of(answer);
    const auto [earlier, is_new] = names_.try_emplace(to_json_line(id), answer.name);
    if (is_new) return id;
    throw InputError(
        "{} and {} both have the image_id {}, so a results file cannot tell them apart. Predict them "
        "separately, or give an --out that ends in .jsonl.",
        excerpt(earlier->second), excerpt(answer.name), earlier->first);
  }

  [[nodiscard]] Json entry_for(Json entry, const Json& object) const {
    const int64_t label = object.at("label");
    // model.classes may give a model more classes than the data names. Those get ids that no other has.
    const int64_t listed = std::ssize(category_ids_);
    const int64_t category = label < listed
                                 ? category_ids_[label]
                                 : (listed == 0 ? 0 : std::ranges::max(category_ids_)) + 1 + label - listed;
    entry["category_id"] = category;
    entry["bbox"] = object.at("box");
    entry["score"] = object.at("score");
    if (object.contains("mask")) entry["segmentation"] = object["mask"];
    return entry;
  }

  io::AtomicFile atomic_;
  io::File file_;
  shards::FieldMetadata model_classes_;
  /// It is empty if the ids count from 1.
  std::vector<int64_t> category_ids_;
  /// The name of each image so far, by its id.
  std::map<std::string, std::string> names_;
  bool is_empty_ = true;
};

}  // namespace

std::unique_ptr<PredictionFile> create_coco_results(const fs::path& path, const RowFormat& format) {
  return std::make_unique<CocoResults>(path, format.classes);
}

}  // namespace dtrain::inference
