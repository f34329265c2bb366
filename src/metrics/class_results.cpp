#include "dtrain/metrics/class_results.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "dtrain/core/error.hpp"

namespace dtrain::metrics {
namespace {

using MatrixCell = ConfusionMatrix::Cell;

std::pair<int64_t, int64_t> place_in_matrix(const MatrixCell& cell) { return {cell.truth, cell.predicted}; }

void drop_rarest_cells(ClassResults& results) {
  std::vector<MatrixCell>& cells = results.confusion;
  const auto is_hit = [](const MatrixCell& cell) { return cell.truth == cell.predicted; };
  const size_t kept = std::ranges::count_if(cells, is_hit) + ClassResults::kMaxConfusions;
  if (cells.size() <= kept) return;
  std::ranges::stable_sort(cells, std::greater(),
                           [&](const MatrixCell& cell) { return std::pair(is_hit(cell), cell.count); });
  results.cells_left_out = static_cast<int64_t>(cells.size() - kept);
  cells.resize(kept);
  std::ranges::sort(cells, {}, place_in_matrix);
}

/// The limit keeps the sum of a whole matrix within 64 bits.
int64_t whole_number_in(const Json& value, int64_t least = 0) {
  constexpr double kMost = 1e12;
  if (!value.is_number_integer() || value.get<double>() < static_cast<double>(least) ||
      value.get<double>() > kMost) {
    throw InputError("a count or a label is out of range");
  }
  return value.get<int64_t>();
}

ClassResults::Class class_from_json(const Json& json, std::span<const std::string> score_names) {
  ClassResults::Class one;
  one.label = whole_number_in(json.at("label"));
  one.name = json.at("name").get<std::string>();
  one.count = whole_number_in(json.at("count"));
  one.predicted = whole_number_in(json.at("predicted"));
  one.hits = whole_number_in(json.at("hits"));
  for (const std::string& name : score_names) {
    const double score = json.at(name).is_null() ? NAN : json.at(name).get<double>();
    if (score < 0 || score > 1) throw InputError("a score is out of range");
    one.scores.push_back(score);
  }
  return one;
}

void read_cells(const Json& cells, ClassResults& results) {
  const auto is_known = [&](int64_t label) { return label == kNoClass || results.index_of(label); };
  for (const Json& entry : cells) {
    const MatrixCell cell{.truth = whole_number_in(entry.at(0), kNoClass),
                          .predicted = whole_number_in(entry.at(1), kNoClass),
                          .count = whole_number_in(entry.at(2), 1)};
    if (!is_known(cell.truth) || !is_known(cell.predicted)) throw InputError("a cell is of no listed class");
    results.confusion.push_back(cell);
  }
  if (results.confusion.size() > results.classes.size() + ClassResults::kMaxConfusions) {
    throw InputError("it has too many cells");
  }
}

}  // namespace

ConfusionMatrix::ConfusionMatrix(std::string_view taken) {
  for (Cell cell; taken.size() >= sizeof cell; taken.remove_prefix(sizeof cell)) {
    std::memcpy(&cell, taken.data(), sizeof cell);
    add(cell);
  }
}

void ConfusionMatrix::add(const Cell& cell) {
  const auto key = [](int64_t label) { return static_cast<uint64_t>(label - kNoClass); };
  counts_[(key(cell.truth) << 32U) | key(cell.predicted)] += cell.count;
}

std::string ConfusionMatrix::take() {
  const std::vector<Cell> all = cells();
  counts_.clear();
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(Cell)};
}

std::vector<MatrixCell> ConfusionMatrix::cells() const {
  std::vector<Cell> all;
  all.reserve(counts_.size());
  for (const auto& [key, count] : counts_) {
    all.push_back({.truth = static_cast<int64_t>(key >> 32U) + kNoClass,
                   .predicted = static_cast<int64_t>(key & UINT32_MAX) + kNoClass,
                   .count = count});
  }
  std::ranges::sort(all, {}, place_in_matrix);
  return all;
}

ClassResults ClassResults::of(const ConfusionMatrix& matrix, std::span<const std::string> names) {
  ClassResults results;
  results.confusion = matrix.cells();
  std::map<int64_t, Class> by_label;
  for (const auto& [truth, predicted, count] : results.confusion) {
    by_label[truth].count += count;
    by_label[predicted].predicted += count;
    if (truth == predicted) by_label[truth].hits = count;
  }
  by_label.erase(kNoClass);
  for (auto& [label, one] : by_label) {
    one.label = label;
    one.name = label < std::ssize(names) ? names[label] : std::to_string(label);
    results.classes.push_back(std::move(one));
  }
  drop_rarest_cells(results);
  return results;
}

std::optional<size_t> ClassResults::index_of(int64_t label) const {
  const auto found = std::ranges::lower_bound(classes, label, {}, &Class::label);
  if (found == classes.end() || found->label != label) return std::nullopt;
  return found - classes.begin();
}

ClassResults ClassResults::from_json(const Json& json) {
  constexpr size_t kMaxScores = 16;
  try {
    ClassResults results;
    results.unit = json.at("unit").get<std::string>();
    if (json.contains("min_iou")) {
      results.thresholds = Thresholds{.min_score = json.at("min_score"), .min_iou = json.at("min_iou")};
    }
    results.score_names = json.at("scores").get<std::vector<std::string>>();
    if (results.score_names.empty() || results.score_names.size() > kMaxScores) {
      throw InputError("it has no scores, or too many");
    }
    for (const Json& entry : json.at("classes")) {
      Class one = class_from_json(entry, results.score_names);
      if (!results.classes.empty() && one.label <= results.classes.back().label) {
        throw InputError("its classes are out of order");
      }
      results.classes.push_back(std::move(one));
    }
    read_cells(json.at("confusion"), results);
    results.cells_left_out = whole_number_in(json.at("cells_left_out"));
    return results;
  } catch (const Json::exception&) {
    throw InputError("a field is missing, or has the wrong type");
  }
}

Json ClassResults::to_json() const {
  Json json = {{"unit", unit}, {"scores", score_names}};
  if (thresholds) json.update({{"min_score", thresholds->min_score}, {"min_iou", thresholds->min_iou}});
  Json listed = Json::array();
  for (const Class& one : classes) {
    Json entry = {{"label", one.label},
                  {"name", one.name},
                  {"count", one.count},
                  {"predicted", one.predicted},
                  {"hits", one.hits}};
    for (size_t i = 0; i < score_names.size(); ++i) entry[score_names[i]] = one.scores.at(i);
    listed.push_back(std::move(entry));
  }
  Json cells = Json::array();
  for (const auto& [truth, predicted, count] : confusion) cells.push_back({truth, predicted, count});
  json["cells_left_out"] = cells_left_out;
  json["classes"] = std::move(listed);
  json["confusion"] = std::move(cells);
  return json;
}

}  // namespace dtrain::metrics
