#pragma once

#include "inference/operand_reader.hpp"
#include "inference/prediction.hpp"

namespace dtrain::inference {

/// Parses a block of input lines on one rank, and predicts them in batches of similar lengths.
class LinePredictor {
 public:
  /// Is told of each answer that the model gives, with its input and that input's number among all, from 0.
  using Observer = std::function<void(int64_t, const Inputs&, const Prediction&)>;

  /// The model, the task and the status must outlive this object.
  LinePredictor(const TrainedModel& model, Task& task, const device::Device& device, mpi::RankStatus& status,
                Observer observer);

  /// Appends an answer for each line to `answers`. `first` is the first line's number among all inputs. If a
  /// line is bad, the lines before it get their answers, and then this throws InputError.
  void predict(std::span<const InputLine> lines, int64_t first, std::vector<Prediction>& answers);

 private:
  /// Lines that are parsed, and wait to be sorted into batches.
  struct Pending {
    /// One for each line. It is final only if the line is blank.
    std::vector<Prediction> answers;
    /// For each line that is not blank: its index in `answers`, its input, and its length.
    std::vector<int64_t> indices;
    std::vector<Inputs> inputs;
    std::vector<int64_t> lengths;
    /// How many batches the inputs fill.
    double batches = 0;
  };

  void add(const InputLine& line, Pending& pending) const;
  [[nodiscard]] Value parse(const std::string& text) const;
  [[nodiscard]] Value read_png(const fs::path& path) const;
  void run(Pending pending, int64_t first, std::vector<Prediction>& answers);

  const TrainedModel& model_;
  Task& task_;
  const FieldSpec& spec_;
  bool reads_files_;
  device::Device device_;
  step::BatchRunner runner_;
  mpi::RankStatus& status_;
  Observer observer_;
};

}  // namespace dtrain::inference
