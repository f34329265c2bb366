#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dtrain/report/diagnosis.hpp"

namespace dtrain {

/// Diagnoses a run from its own log, as `dtrain report` does. It never throws: no run is to fail for its
/// report.
class Reviewer {
 public:
  Reviewer(fs::path folder, Pulse pulse) : folder_(std::move(folder)), pulse_(std::move(pulse)) {}

  /// Those of a kind that it has not given before. `status` is the run's, which the log may not have yet.
  std::vector<Finding> new_findings(const std::string& status);
  /// Writes report.html, and returns the lines to print of it.
  std::string conclude();

 private:
  Record read();

  fs::path folder_;
  Pulse pulse_;
  std::optional<RecordReader> reader_;
  std::set<std::string> given_;
};

}  // namespace dtrain
