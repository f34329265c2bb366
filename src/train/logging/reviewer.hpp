#pragma once

#include <optional>
#include <set>

#include "dtrain/report/diagnosis.hpp"

namespace dtrain {

/// Diagnoses a run from its log, as `dtrain report` does. No method throws, so a report cannot fail a run.
class Reviewer {
 public:
  Reviewer(fs::path folder, Pulse pulse) : folder_(std::move(folder)), pulse_(std::move(pulse)) {}

  /// Returns the findings of kinds not returned before. `status` is the run's, which the log may still lack.
  std::vector<Finding> new_findings(const std::string& status);
  /// Writes report.html, and returns its findings and its path as lines to print.
  std::string conclude();

 private:
  Record read();

  fs::path folder_;
  Pulse pulse_;
  std::optional<RecordReader> reader_;
  std::set<std::string> given_;
};

}  // namespace dtrain
