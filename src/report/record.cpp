#include "dtrain/report/record.hpp"

#include <algorithm>

namespace dtrain {
namespace {

constexpr double kMinTimedSeconds = 30;

}  // namespace

double Record::Validation::score(const std::string& wanted) const {
  const auto found = scores.find(wanted);
  return found == scores.end() ? NAN : found->second;
}

std::string Record::key(const std::string& wanted) const {
  const auto found = config.find(wanted);
  return found == config.end() ? "" : found->second;
}

Record::Moment Record::end() const {
  Moment last = steps.empty() ? Moment{} : steps.back().at;
  last.seconds = 0;
  for (const Launch& launch : launches) last.seconds += launch.seconds;
  return last;
}

std::vector<const Record::Validation*> Record::main_validations() const {
  std::vector<const Validation*> found;
  for (const Validation& validation : validations) {
    if (validation.set.empty()) found.push_back(&validation);
  }
  return found;
}

const Record::Validation* Record::best() const {
  const Validation* found = nullptr;
  const double sign = higher_is_better ? 1 : -1;
  for (const Validation* validation : main_validations()) {
    const double value = validation->score(metric);
    if (!std::isfinite(value + validation->score("loss"))) continue;
    if (found == nullptr || sign * value >= sign * found->score(metric)) found = validation;
  }
  return found;
}

const Record::Launch& Record::timed_launch() const {
  const auto working = [](const Launch& launch) {
    const PhaseSeconds mean = launch.account.mean();
    return launch.account.steps > 0 ? mean.total() - mean[Phase::startup] : 0;
  };
  for (size_t i = launches.size(); i-- > 0;) {
    if (working(launches[i]) >= kMinTimedSeconds) return launches[i];
  }
  return *std::ranges::max_element(launches, {}, working);
}

}  // namespace dtrain
