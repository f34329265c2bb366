#pragma once

#include <deque>

#include "dtrain/inference/trained_model.hpp"
#include "dtrain/io/line_reader.hpp"

namespace dtrain::inference {

/// One input as the user wrote it: text, numbers, or the path of an image or of audio.
struct InputLine {
  std::string text;
  /// Its name in a file of answers, and its place in an error message, which is empty for an operand.
  std::string name;
  std::string place;
  /// Whether `text` is the path of a PNG file that stands for an array of numbers.
  bool is_png = false;
};

/// Goes through the inputs of `dtrain predict` in order, and holds no more of them than it is asked for.
class OperandReader {
 public:
  /// The model and the status must outlive the reader.
  OperandReader(const TrainedModel& model, const PredictRequest& request, mpi::RankStatus& status);

  /// Returns up to `count` lines. It returns fewer before a dataset, at the end, and if standard input
  /// pauses. If reading fails, it returns the lines before the failure, and `next_dataset` throws.
  std::vector<InputLine> next_lines(int64_t count);
  /// Whether `next_lines` would return more lines at once.
  [[nodiscard]] bool has_more_lines() const { return !is_paused_ && !is_stopped(); }
  /// Returns the dataset or table that stopped `next_lines`, if one did.
  std::optional<fs::path> next_dataset();

 private:
  [[nodiscard]] bool is_stopped() const { return is_finished_ || dataset_ || failure_; }
  /// Spaces around a path in a list are no part of it.
  [[nodiscard]] std::string input_of(const std::string& line) const {
    return reads_files_ ? std::string(trim(line)) : line;
  }
  /// Each of these takes one step, and returns a line if that step gave one.
  std::optional<InputLine> advance();
  std::optional<InputLine> read_standard_input();
  std::optional<InputLine> open_operand(const std::string& operand);
  std::optional<InputLine> open_path(const std::string& path);
  /// Queues the images or the audio files in a folder that has no shards, and returns whether there are any.
  bool open_folder(const fs::path& folder);

  const TrainedModel& model_;
  mpi::RankStatus& status_;
  bool reads_files_;
  /// Whether the answers are printed, so that whoever writes the input may be waiting for them.
  bool answers_at_pauses_;
  fs::path data_;
  std::deque<std::string> operands_;
  std::deque<InputLine> folder_files_;
  std::optional<io::LineReader> file_;
  bool reads_standard_input_ = false;
  int64_t lines_of_standard_input_ = 0;
  std::optional<fs::path> dataset_;
  std::exception_ptr failure_;
  bool is_paused_ = false;
  bool is_finished_ = false;
};

}  // namespace dtrain::inference
