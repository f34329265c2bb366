#pragma once

#include "inference/prediction.hpp"

namespace dtrain::inference {

/// What the rows of a file hold, and where they came from.
struct RowFormat {
  fs::path checkpoint;
  /// It is empty if the inputs are not one dataset or file.
  fs::path data;
  /// Whether an answer's line is its text, and whether it is a detector's JSON object.
  bool has_text = false;
  bool has_objects = false;
  /// A detector's classes.
  shards::FieldMetadata classes;

  [[nodiscard]] bool shows_text(const Prediction& answer) const {
    return has_text || (answer.tensors.empty() && answer.details.empty());
  }
  [[nodiscard]] std::string json_line(const Prediction& answer) const;
};

/// The samples' names go under "name", unless the model itself returns something of that name.
std::string name_column(const Prediction& answer);

inline bool is_list_of_numbers(const Json& value) {
  return value.is_array() && !value.empty() && value.front().is_number();
}

/// A text as it is, and any other value as JSON.
inline std::string cell_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_json_line(value);
}

/// A file with a row for each sample: its name, and what was predicted. The file appears only at `close`.
class PredictionFile {
 public:
  /// Chooses CSV, JSON Lines, COCO's results or HDF5 by the extension. Throws InputError if the file exists.
  static std::unique_ptr<PredictionFile> create(const fs::path& path, const RowFormat& format);

  virtual ~PredictionFile() = default;
  /// Says that a detector's next answers are for data that names these classes, or none. Returns any warning.
  virtual std::optional<std::string> use_classes_of(const shards::FieldMetadata& /*data*/) {
    return std::nullopt;
  }
  virtual void append(std::vector<Prediction> answers) = 0;
  virtual void close() = 0;
};

/// A file in which all rows have the same columns, even those of blank lines.
class PredictionTable : public PredictionFile {
 public:
  void append(std::vector<Prediction> answers) final;
  void close() final;

 private:
  /// `answers` is not empty.
  virtual void write(const std::vector<Prediction>& answers) = 0;
  virtual void commit() = 0;

  /// The first real answer shows what the columns are. Blank lines before it wait.
  std::optional<Prediction> blank_row_;
  std::vector<Prediction> waiting_;
};

std::unique_ptr<PredictionFile> create_hdf5_predictions(const fs::path& path, const RowFormat& format);
std::unique_ptr<PredictionFile> create_coco_results(const fs::path& path, const RowFormat& format);

}  // namespace dtrain::inference
