#pragma once

#include <set>

#include "dtrain/report/diagnosis.hpp"

namespace dtrain::train {

/// Diagnoses a run from its log, as `dtrain report` does. No method throws, so a report cannot fail a run.
class RunDiagnostics {
 public:
  RunDiagnostics(fs::path folder, ProgressCallback on_progress)
      : folder_(std::move(folder)), on_progress_(std::move(on_progress)) {}

  /// Returns the findings of kinds not returned before. `status` is the run's, which the log may still lack.
  std::vector<report::Finding> new_findings(const std::string& status);
  /// Writes report.html, and returns its findings and its path as lines to print.
  std::string write_report();

 private:
  report::RunLog read();

  fs::path folder_;
  ProgressCallback on_progress_;
  std::optional<report::RunLogReader> reader_;
  std::set<std::string> reported_kinds_;
};

}  // namespace dtrain::train
