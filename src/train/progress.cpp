#include "dtrain/train/progress.hpp"

#include <cmath>

namespace dtrain {

bool Progress::note_validation(double value, bool higher_is_better, const std::string& by) {
  if (!std::isfinite(value)) return false;
  // A tie goes to the later one, which has trained for longer.
  if (best && best->by == by && (higher_is_better ? value < best->value : value > best->value)) return false;
  best = {.step = position.step, .value = value, .by = by};
  return true;
}

Progress Progress::from_json(const Json& json) {
  Progress progress;
  progress.position = {
      .step = json.at("step"), .epoch = json.at("epoch"), .epoch_step = json.at("epoch_step")};
  json.at("bucket_edges").get_to(progress.bucket_edges);
  progress.fingerprint = json.at("fingerprint");
  progress.fixed_point_bits = json.at("fixed_point_bits");
  if (json.contains("best")) {
    const Json& best = json["best"];
    progress.best = {.step = best.at("step"), .value = best.at("value"), .by = best.at("by")};
  }
  return progress;
}

Json Progress::to_json() const {
  Json json = {
      {"step", position.step},        {"epoch", position.epoch},    {"epoch_step", position.epoch_step},
      {"bucket_edges", bucket_edges}, {"fingerprint", fingerprint}, {"fixed_point_bits", fixed_point_bits}};
  if (best) json["best"] = {{"step", best->step}, {"value", best->value}, {"by", best->by}};
  return json;
}

}  // namespace dtrain
