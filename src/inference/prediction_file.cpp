#include "inference/prediction_file.hpp"

#include <ATen/ATen.h>
#include <boost/algorithm/string/replace.hpp>

namespace dtrain::inference {
namespace {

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

/// Returns a detail's counterpart in the row of a blank line.
Json blank_like(const Json& value) {
  if (value.is_number()) return value.is_number_float() ? Json(NAN) : Json(-1);
  // A value of a type alone is false, an empty text or an empty list.
  return is_list_of_numbers(value) ? Json(std::vector<double>(value.size(), NAN)) : Json(value.type());
}

/// Returns a row with the columns of `answer`, and no values: NaN, -1, or nothing where the length may vary.
Prediction blank_like(const Prediction& answer) {
  Prediction blank;
  const std::vector<std::string> names = names_of(answer.tensors);
  for (const auto& [name, tensor] : answer.tensors) {
    const bool is_ragged = tensor.dim() > 0 && std::ranges::count(names, name + "_length") > 0;
    const int none = name.ends_with("_length") || !tensor.is_signed() ? 0 : -1;
    blank.tensors.emplace_back(
        name, is_ragged
                  ? tensor.slice(0, 0, 0)
                  : at::full_like(tensor, tensor.is_floating_point() ? at::Scalar(NAN) : at::Scalar(none)));
  }
  for (const auto& [name, value] : answer.details.items()) blank.details[name] = blank_like(value);
  return blank;
}

class JsonLinesPredictions final : public PredictionFile {
 public:
  JsonLinesPredictions(const fs::path& path, RowFormat format)
      : atomic_(path), file_(atomic_.temporary(), io::File::Mode::replace), format_(std::move(format)) {}

  void append(std::vector<Prediction> answers) override {
    std::string lines;
    for (const Prediction& answer : answers) lines += format_.json_line(answer) + "\n";
    file_.write(lines);
  }

  void close() override { atomic_.commit(); }

 private:
  io::AtomicFile atomic_;
  io::File file_;
  RowFormat format_;
};

/// One line of a CSV file, with the names of its columns. Each number has a column, such as output_2.
struct CsvRow {
  std::vector<std::string> header;
  std::vector<std::string> cells;

  void add(const std::string& name, const Json& value) {
    header.push_back(name);
    const bool is_missing = value.is_number_float() && std::isnan(value.get<double>());
    if (value.is_number_float()) {
      return cells.push_back(is_missing ? "" : fmt::format("{}", value.get<double>()));
    }
    cells.push_back(value.is_number() || value.is_boolean() ? value.dump() : csv_cell(cell_text(value)));
  }

  void add_tensor(const std::string& name, const at::Tensor& tensor) {
    for (int64_t i = 0; i < tensor.numel(); ++i) {
      header.push_back(tensor.numel() == 1 ? name : fmt::format("{}_{}", name, i));
    }
    if (tensor.numel() > 0) cells.push_back(numbers_text(tensor, ","));
  }

  void add_detail(const std::string& name, const Json& value) {
    if (!is_list_of_numbers(value)) return add(name, value);
    for (size_t i = 0; i < value.size(); ++i) add(fmt::format("{}_{}", name, i), value[i]);
  }
};

class CsvPredictions final : public PredictionTable {
 public:
  CsvPredictions(const fs::path& path, RowFormat format)
      : atomic_(path), file_(atomic_.temporary(), io::File::Mode::replace), format_(std::move(format)) {}

 private:
  void write(const std::vector<Prediction>& answers) override {
    std::string lines;
    for (const Prediction& answer : answers) {
      CsvRow row;
      row.add(name_column(answer), answer.name);
      if (format_.shows_text(answer)) row.add("text", answer.line);
      for (const auto& [name, tensor] : answer.tensors) row.add_tensor(name, tensor);
      for (const auto& [name, value] : answer.details.items()) row.add_detail(name, value);
      if (header_.empty()) {
        header_ = row.header;
        lines = join(c10::fmap(header_, csv_cell), ",") + "\n";
      }
      if (row.header != header_) {
        throw InputError(
            "the model's answers differ in length, so they fit no table. Give an --out that ends in .jsonl "
            "or .h5.");
      }
      lines += join(row.cells, ",") + "\n";
    }
    file_.write(lines);
  }

  void commit() override { atomic_.commit(); }

  io::AtomicFile atomic_;
  io::File file_;
  RowFormat format_;
  std::vector<std::string> header_;
};

}  // namespace

std::string name_column(const Prediction& answer) {
  return std::ranges::count(names_of(answer.tensors), "name") > 0 ? "sample_name" : "name";
}

std::string RowFormat::json_line(const Prediction& answer) const {
  Json json = {{name_column(answer), answer.name}};
  if (has_objects) {
    if (!answer.is_blank) json.update(parse_json(answer.line));
  } else if (shows_text(answer)) {
    json["text"] = answer.line;
  }
  for (const auto& [name, tensor] : answer.tensors) json[name] = nested_lists(tensor);
  for (const auto& [name, value] : answer.details.items()) json[name] = value;
  return to_json_line(json);
}

void PredictionTable::append(std::vector<Prediction> answers) {
  if (!blank_row_) {
    const auto first = std::ranges::find(answers, false, &Prediction::is_blank);
    if (first != answers.end()) blank_row_ = blank_like(*first);
    waiting_.insert(waiting_.end(), answers.begin(), answers.end());
    if (!blank_row_) return;
    answers = std::exchange(waiting_, {});
  }
  for (Prediction& answer : answers) {
    if (!answer.is_blank) continue;
    answer.tensors = blank_row_->tensors;
    answer.details = blank_row_->details;
  }
  if (!answers.empty()) write(answers);
}

void PredictionTable::close() {
  if (!waiting_.empty()) write(waiting_);
  commit();
}

std::unique_ptr<PredictionFile> PredictionFile::create(const fs::path& path, const RowFormat& format) {
  if (fs::exists(fs::symlink_status(path))) {
    throw InputError("{} exists. Remove it, or give another --out.", path.string());
  }
  const std::string extension = lower_case(path.extension().string());
  constexpr std::array kOtherFormats = {".json", ".txt",     ".tsv", ".gz",  ".npy",
                                        ".npz",  ".parquet", ".pt",  ".xlsx"};
  const bool is_coco = format.has_objects && extension == ".json";
  if (!is_coco && std::ranges::count(kOtherFormats, extension) > 0) {
    throw InputError("--out cannot write {} files. Give a name that ends in .csv, .jsonl or .h5.", extension);
  }
  if (path.has_parent_path()) io::make_folder(path.parent_path());
  if (is_coco) return create_coco_results(path, format);
  if (extension == ".csv") return std::make_unique<CsvPredictions>(path, format);
  if (extension == ".jsonl") return std::make_unique<JsonLinesPredictions>(path, format);
  return create_hdf5_predictions(path, format);
}

}  // namespace dtrain::inference
