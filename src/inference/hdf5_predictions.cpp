#include <ATen/ATen.h>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/h5/appender.hpp"
#include "inference/prediction_file.hpp"

namespace dtrain::inference {
namespace {

/// The names of an answer's tensors, and then those of its details.
std::vector<std::string> field_names_of(const Prediction& answer) {
  std::vector<std::string> names = names_of(answer.tensors);
  for (const auto& detail : answer.details.items()) names.push_back(detail.key());
  return names;
}

/// An HDF5 file of predictions, with a row for each sample. It has a shard's layout, so dtrain can read it.
class Hdf5Predictions final : public PredictionTable {
 public:
  Hdf5Predictions(const fs::path& path, const RowFormat& format) : file_(path), format_(format) {
    file_.set_attribute("checkpoint", fs::absolute(format.checkpoint).string());
    if (!format.data.empty()) file_.set_attribute("data", fs::absolute(format.data).string());
  }

 private:
  void write(const std::vector<Prediction>& answers) override {
    const Prediction& first = answers.front();
    if (names_.empty()) names_ = field_names_of(first);
    for (const Prediction& answer : answers) {
      if (field_names_of(answer) == names_) continue;
      throw InputError(
          "the model returned rows of [{}] for one batch, and of [{}] for another. Return the same, and give "
          "scalars no axes, as with .squeeze().",
          join(names_, ", "), join(field_names_of(answer), ", "));
    }
    for (size_t part = 0; part < first.tensors.size(); ++part) {
      const std::string& name = names_[part];
      auto rows = c10::fmap(answers, [&](const Prediction& answer) { return answer.tensors[part].second; });
      if (std::ranges::count(names_, name + "_length") > 0 && rows.front().dim() > 0) {
        append_rows(name + "/values", rows);
        append_offsets(name, c10::fmap(rows, [](const at::Tensor& row) { return row.size(0); }));
      } else {
        for (at::Tensor& row : rows) row = row.unsqueeze(0);
        append_rows(name, rows);
      }
    }
    for (const std::string& name : std::span(names_).subspan(first.tensors.size())) {
      const auto values =
          c10::fmap(answers, [&](const Prediction& answer) { return answer.details.at(name); });
      values.front().is_array() && !is_list_of_numbers(values.front()) ? append_lists(name, values)
                                                                       : append_values(name, values);
    }
    if (format_.shows_text(first)) {
      file_.append_texts("text", c10::fmap(answers, [](const Prediction& answer) { return answer.line; }));
    }
    file_.append_texts(name_column(first),
                       c10::fmap(answers, [](const Prediction& answer) { return answer.name; }));
  }

  void commit() override { file_.close(); }

  /// Lists of objects become a group, with a dataset for each of the objects' keys and the lists' offsets.
  void append_lists(const std::string& name, const std::vector<Json>& lists) {
    std::map<std::string, std::vector<Json>> columns;
    for (const Json& list : lists) {
      for (const Json& item : list) {
        for (const auto& [key, value] : item.items()) columns[key.empty() ? "values" : key].push_back(value);
      }
    }
    for (const auto& [key, values] : columns) append_values(fmt::format("{}/{}", name, key), values);
    append_offsets(name, c10::fmap(lists, [](const Json& list) { return std::ssize(list); }));
  }

  /// Stores numbers and lists of numbers as such, and anything else as text.
  void append_values(const std::string& name, const std::vector<Json>& values) {
    const Json& first = values.front();
    if (first.is_boolean()) {
      const auto as_number = [](const Json& flag) -> int64_t { return flag.get<bool>() ? 1 : 0; };
      return append_rows(name, {at::tensor(c10::fmap(values, as_number))});
    }
    if (first.is_number_integer()) {
      return append_rows(name, {at::tensor(Json(values).get<std::vector<int64_t>>())});
    }
    if (first.is_number()) return append_rows(name, {at::tensor(Json(values).get<std::vector<double>>())});
    if (is_list_of_numbers(first)) {
      return append_rows(name, c10::fmap(values, [](const Json& list) {
                           return at::tensor(list.get<std::vector<double>>()).unsqueeze(0);
                         }));
    }
    file_.append_texts(name, c10::fmap(values, cell_text));
  }

  void append_offsets(const std::string& name, const std::vector<int64_t>& lengths) {
    const auto [end, is_first] = ends_.try_emplace(name, 0);
    std::vector<int64_t> offsets(is_first ? 1 : 0);
    for (const int64_t length : lengths) offsets.push_back(end->second += length);
    append_rows(name + "/offsets", {at::tensor(offsets)});
  }

  void append_rows(const std::string& name, const std::vector<at::Tensor>& tensors) {
    const std::vector<int64_t>& shape =
        shapes_.try_emplace(name, tensors.front().sizes().slice(1).vec()).first->second;
    for (const at::Tensor& tensor : tensors) {
      if (tensor.sizes().slice(1) == at::IntArrayRef(shape)) continue;
      throw InputError(
          "the model's {0} is {1} for one sample and {2} for another. Return its lengths too, as "
          "'{0}_length', and it is stored as a ragged field.",
          name, shape_text(shape), shape_text(tensor.sizes().slice(1)));
    }
    const at::Tensor rows = at::cat(tensors).contiguous();
    file_.append(name, checkpoint::element_of(rows), shape, bytes_of(rows));
  }

  h5::Appender file_;
  RowFormat format_;
  std::vector<std::string> names_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, int64_t> ends_;
};

}  // namespace

std::unique_ptr<PredictionFile> create_hdf5_predictions(const fs::path& path, const RowFormat& format) {
  return std::make_unique<Hdf5Predictions>(path, format);
}

}  // namespace dtrain::inference
