#include "dtrain/report/diagnosis.hpp"

#include "rules.hpp"

namespace dtrain::report {

Json Finding::to_json() const {
  return {{"kind", kind},     {"message", message()}, {"evidence", evidence}, {"cost", cost},
          {"remedy", remedy}, {"keys", keys},         {"cost_s", seconds}};
}

std::vector<Finding> diagnose(const RunLog& run) {
  std::vector<Finding> findings = learning_findings(run);
  for (Finding& finding : time_findings(run)) findings.push_back(std::move(finding));
  if (const auto slow = findings.empty() ? compute_bound(run) : std::nullopt) return {*slow};
  std::ranges::stable_sort(findings, std::greater<>(), &Finding::seconds);
  return findings;
}

}  // namespace dtrain::report
