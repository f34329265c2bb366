#include "inference/prediction_file.hpp"

#include <boost/algorithm/string/replace.hpp>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/h5/appender.hpp"

namespace dtrain::inference {
namespace {

/// The samples' names go under "name", unless the model itself returns something of that name.
std::string name_column(const Prediction& answer) {
  return std::ranges::count(names_of(answer.tensors), "name") > 0 ? "sample_name" : "name";
}

/// An HDF5 file of predictions, with a row for each sample. It has a shard's layout, so dtrain can read it.
class Hdf5Predictions final : public PredictionFile {
 public:
  Hdf5Predictions(const fs::path& path, const TrainedModel& model, const fs::path& data)
      : file_(path), has_text_(model.task.predicts_text()) {
    file_.set_attribute("checkpoint", fs::absolute(model.checkpoint).string());
    file_.set_attribute("data", fs::absolute(data).string());
  }

  void append(const std::vector<Prediction>& answers, const std::vector<std::string>& samples) override {
    if (answers.empty()) return;
    const std::vector<std::string> names = names_of(answers.front().tensors);
    if (names_.empty()) names_ = names;
    std::vector<std::string> lines;
    for (const Prediction& answer : answers) {
      if (names_of(answer.tensors) != names_) {
        throw InputError(
            "the model returned rows of [{}] for one batch, and of [{}] for another. Return the same, and "
            "give scalars no axes, as with .squeeze().",
            join(names_, ", "), join(names_of(answer.tensors), ", "));
      }
      lines.push_back(answer.line);
    }
    for (size_t part = 0; part < names.size(); ++part) {
      auto rows = c10::fmap(answers, [&](const Prediction& answer) { return answer.tensors[part].second; });
      if (std::ranges::count(names, names[part] + "_length") > 0 && rows.front().dim() > 0) {
        append_ragged(names[part], rows);
      } else {
        for (at::Tensor& row : rows) row = row.unsqueeze(0);
        append_rows(names[part], rows);
      }
    }
    if (has_text_ || names.empty()) file_.append_texts("text", lines);
    file_.append_texts(name_column(answers.front()), samples);
  }

  void close() override { file_.close(); }

 private:
  void append_ragged(const std::string& name, const std::vector<at::Tensor>& samples) {
    const auto [end, is_first] = ends_.try_emplace(name, 0);
    std::vector<int64_t> offsets(is_first ? 1 : 0);
    for (const at::Tensor& sample : samples) offsets.push_back(end->second += sample.size(0));
    append_rows(name + "/values", samples);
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
  bool has_text_;
  std::vector<std::string> names_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, int64_t> ends_;
};

/// The numbers of a tensor, as lists that nest as its axes do. JSON has null for a number that is not finite.
// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
Json nested_lists(const at::Tensor& tensor) {
  if (tensor.dim() == 0) {
    return tensor.is_floating_point() ? Json(tensor.item<double>()) : Json(tensor.item<int64_t>());
  }
  Json list = Json::array();
  for (const at::Tensor& part : tensor.unbind()) list.push_back(nested_lists(part));
  return list;
}

/// Quotes a CSV cell. A spreadsheet would run a cell that begins like a formula, so that gets an apostrophe.
std::string csv_cell(const std::string& text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !parse_real(text);
  return "\"" + std::string(is_formula ? "'" : "") + boost::replace_all_copy(text, "\"", "\"\"") + "\"";
}

/// A CSV or JSON Lines file, with a line for each sample.
class TextPredictions final : public PredictionFile {
 public:
  TextPredictions(const fs::path& path, const TrainedModel& model, bool is_csv)
      : atomic_(path),
        file_(atomic_.temporary(), io::File::Mode::replace),
        is_csv_(is_csv),
        has_text_(model.task.predicts_text()),
        has_objects_(model.task.detects()) {}

  void append(const std::vector<Prediction>& answers, const std::vector<std::string>& samples) override {
    std::string lines;
    for (size_t i = 0; i < answers.size(); ++i) {
      lines += is_csv_ ? csv_line(answers[i], samples[i]) : json_line(answers[i], samples[i]);
    }
    file_.write(lines);
  }

  void close() override { atomic_.commit(); }

 private:
  [[nodiscard]] std::string json_line(const Prediction& answer, const std::string& sample) const {
    Json json = {{name_column(answer), sample}};
    if (has_objects_) {
      json.update(parse_json(answer.line));
    } else if (has_text_ || answer.tensors.empty()) {
      json["text"] = answer.line;
    }
    for (const auto& [name, tensor] : answer.tensors) json[name] = nested_lists(tensor);
    return to_json_line(json) + "\n";
  }

  /// Each number has a column of its own, such as output_2. The first line is preceded by the header.
  std::string csv_line(const Prediction& answer, const std::string& sample) {
    std::vector<std::string> header = {name_column(answer)};
    std::string line = csv_cell(sample);
    if (has_text_ || answer.tensors.empty()) {
      header.emplace_back("text");
      line += "," + csv_cell(answer.line);
    }
    for (const auto& [name, tensor] : answer.tensors) {
      for (int64_t i = 0; i < tensor.numel(); ++i) {
        header.push_back(tensor.numel() == 1 ? name : fmt::format("{}_{}", name, i));
      }
      if (tensor.numel() > 0) line += "," + numbers_text(tensor, ",");
    }
    if (header_.empty()) {
      header_ = header;
      return join(c10::fmap(header, csv_cell), ",") + "\n" + line + "\n";
    }
    if (header == header_) return line + "\n";
    throw InputError(
        "the model's answers differ in length, so they fit no table. Give an --out that ends in .jsonl or "
        ".h5.");
  }

  io::AtomicFile atomic_;
  io::File file_;
  bool is_csv_;
  bool has_text_;
  bool has_objects_;
  std::vector<std::string> header_;
};

}  // namespace

std::unique_ptr<PredictionFile> PredictionFile::create(const fs::path& path, const TrainedModel& model,
                                                       const fs::path& data) {
  if (fs::exists(fs::symlink_status(path))) {
    throw InputError("{} exists. Remove it, or give another --out.", path.string());
  }
  const std::string extension = lower_case(path.extension().string());
  constexpr std::array kOtherFormats = {".json", ".txt",     ".tsv", ".gz",  ".npy",
                                        ".npz",  ".parquet", ".pt",  ".xlsx"};
  if (std::ranges::count(kOtherFormats, extension) > 0) {
    throw InputError("predict cannot write {} files. Give an --out that ends in .csv, .jsonl or .h5.",
                     extension);
  }
  if (path.has_parent_path()) io::make_folder(path.parent_path());
  if (extension == ".csv" || extension == ".jsonl") {
    return std::make_unique<TextPredictions>(path, model, extension == ".csv");
  }
  return std::make_unique<Hdf5Predictions>(path, model, data);
}

}  // namespace dtrain::inference
