#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "dtrain/core/json.hpp"

namespace dtrain::metrics {

/// Takes the place of a class in a confusion matrix: a detector's background, or an output that is not
/// finite.
constexpr int64_t kNoClass = -1;

/// Counts how often each true class was given each prediction. It keeps only the cells that are not zero.
class ConfusionMatrix {
 public:
  struct Cell {
    int64_t truth = 0;
    int64_t predicted = 0;
    int64_t count = 0;

    bool operator==(const Cell&) const = default;
  };

  ConfusionMatrix() = default;
  /// Adds up the results of any number of calls of `take`, concatenated in any order.
  explicit ConfusionMatrix(std::string_view taken);

  void add(const Cell& cell);
  /// Returns and clears the counts.
  std::string take();
  /// The cells, row by row.
  [[nodiscard]] std::vector<Cell> cells() const;

 private:
  std::unordered_map<uint64_t, int64_t> counts_;
};

/// Each class's scores on a dataset, and the confusion matrix.
struct ClassResults {
  /// The most cells off the diagonal that are kept. That is all of them for up to 500 classes.
  static constexpr size_t kMaxConfusions = 250'000;

  struct Class {
    int64_t label = 0;
    std::string name;
    /// The sum of the class's row in the matrix, the sum of its column, and the cell where they meet.
    int64_t count = 0;
    int64_t predicted = 0;
    int64_t hits = 0;
    /// A number from 0 to 1, or NaN, for each of `score_names`.
    std::vector<double> scores;

    [[nodiscard]] double recall() const { return static_cast<double>(hits) / static_cast<double>(count); }
    [[nodiscard]] double precision() const {
      return static_cast<double>(hits) / static_cast<double>(predicted);
    }
  };

  /// For a detector's matrix: the lowest score of a detection, and its lowest IoU with its object.
  struct Thresholds {
    double min_score = 0;
    double min_iou = 0;
  };

  /// What is counted: "sample", "label" or "object".
  std::string unit = "sample";
  std::optional<Thresholds> thresholds;
  /// Classes are ranked by the first score.
  std::vector<std::string> score_names;
  /// The classes that occur as a truth or as a prediction, in the order of their labels.
  std::vector<Class> classes;
  /// The cells, row by row, less the rarest ones beyond kMaxConfusions. The classes' sums include those.
  std::vector<ConfusionMatrix::Cell> confusion;
  int64_t cells_left_out = 0;

  /// Returns the classes of a matrix, without scores. A class beyond `names` is named by its label.
  static ClassResults of(const ConfusionMatrix& matrix, std::span<const std::string> names);
  /// Returns the index in `classes` of a label, if it is there.
  [[nodiscard]] std::optional<size_t> index_of(int64_t label) const;

  /// Throws InputError, with the reason alone, for anything that `to_json` would not give.
  static ClassResults from_json(const Json& json);
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain::metrics
