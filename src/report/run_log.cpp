#include "dtrain/report/run_log.hpp"

#include <algorithm>

namespace dtrain::report {

double RunLog::Validation::score(const std::string& wanted) const {
  const auto found = scores.find(wanted);
  return found == scores.end() ? NAN : found->second;
}

std::string RunLog::config_value(const std::string& wanted) const {
  const auto found = config.find(wanted);
  return found == config.end() ? "" : found->second;
}

RunLog::Progress RunLog::end() const {
  Progress last = steps.empty() ? Progress{} : steps.back().at;
  last.seconds = 0;
  for (const Launch& launch : launches) last.seconds += launch.seconds;
  return last;
}

std::vector<const RunLog::Validation*> RunLog::main_validations() const {
  std::vector<const Validation*> found;
  for (const Validation& validation : validations) {
    if (validation.set.empty()) found.push_back(&validation);
  }
  const int64_t basis = found.empty() ? 0 : found.back()->basis;
  std::erase_if(found, [&](const Validation* one) { return one->basis != basis; });
  return found;
}

const RunLog::Validation* RunLog::best() const {
  const Validation* found = nullptr;
  const auto badness = [&](const Validation& one) {
    return std::pair((higher_is_better ? -1 : 1) * one.score(metric), one.score("loss"));
  };
  for (const Validation* validation : main_validations()) {
    if (!std::isfinite(validation->score(metric) + validation->score("loss"))) continue;
    if (found == nullptr || badness(*validation) < badness(*found)) found = validation;
  }
  return found;
}

const RunLog::Launch& RunLog::timed_launch() const {
  constexpr double kMinTimedSeconds = 30;
  const auto working = [](const Launch& launch) {
    const telemetry::PhaseSeconds mean = launch.times.mean();
    return launch.times.steps > 0 ? mean.total() - mean[Phase::startup] : 0;
  };
  for (size_t i = launches.size(); i-- > 0;) {
    if (working(launches[i]) >= kMinTimedSeconds) return launches[i];
  }
  return *std::ranges::max_element(launches, {}, working);
}

}  // namespace dtrain::report
