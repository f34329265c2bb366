#pragma once

#include <set>

#include "dtrain/metrics/class_results.hpp"
#include "dtrain/report/run_log.hpp"

/// The results for each class. They can be large, so a run keeps them beside its log, and only for the
/// validations that were the best so far, and whose checkpoints it keeps.
namespace dtrain::report {

/// The name of that folder within a run's folder.
constexpr std::string_view kByClassFolder = "by-class";

/// Writes the file of a step. `sets` lists `ClassResults::to_json` of each validation set, with its "set".
void write_class_results(const fs::path& run, int64_t step, const Json& sets);
/// Removes the files of all other steps.
void keep_class_results(const fs::path& run, const std::set<int64_t>& steps);

/// The results of one validation of a run.
struct ValidatedClasses {
  struct Set {
    /// The name of the validation set, which is empty for data.valid.
    std::string name;
    metrics::ClassResults results;
  };

  int64_t step = 0;
  /// The run's metric, if this is the run's best validation.
  std::string best_by;
  /// Empty if the run has no such results.
  std::vector<Set> sets;
  /// A sentence on why the file could not be read, or "".
  std::string problem;

  /// Reads the results of the last of `RunLog::main_validations` that has any.
  static ValidatedClasses read(const RunLog& run);
  /// Returns words such as "the validation at step 940, the best by accuracy".
  [[nodiscard]] std::string source() const;
  /// A few lines for the terminal, or "".
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;
};

/// Returns tables of the `most_classes` weakest classes and of the commonest confusions.
std::string classes_text(const metrics::ClassResults& results, size_t most_classes, size_t most_confusions);

}  // namespace dtrain::report
