#include "dtrain/telemetry/phases.hpp"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <numeric>

#include "dtrain/core/text.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::telemetry {

const char* name_of(Phase phase) {
  constexpr std::array kNames = {"data",       "compute", "wait",    "reduce", "update",
                                 "validation", "saving",  "logging", "startup"};
  return kNames.at(static_cast<size_t>(phase));
}

PhaseSeconds& PhaseSeconds::operator+=(const PhaseSeconds& more) {
  std::ranges::transform(values, more.values, values.begin(), std::plus<>());
  return *this;
}

double PhaseSeconds::total() const { return std::accumulate(values.begin(), values.end(), 0.0); }

double PhaseSeconds::step_total() const {
  return std::accumulate(values.begin(), values.begin() + kStepPhases.size(), 0.0);
}

void PhaseClock::end_phase(Phase phase) {
  const double seconds = watch_.lap();
  phases_[phase] += seconds;
  step_ += seconds;
  if (listener_) listener_(phase, seconds);
}

void PhaseClock::reassign(double seconds, Phase from, Phase to) {
  phases_[from] -= seconds;
  phases_[to] += seconds;
}

double peak_memory_mb() {
  // getrusage would be wrong here, because a process inherits that peak from the process that started it.
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

double process_seconds() {
  // Field 22 is the start time, in ticks since boot. Count from the last ')': field 2 may contain spaces.
  const std::string status = io::read_kernel_file("/proc/self/stat");
  const std::vector<std::string_view> fields =
      split_words(std::string_view(status).substr(status.rfind(')') + 1));
  const auto ticks = fields.size() > 19 ? parse_real(fields[19]) : std::nullopt;
  timespec now{};
  if (!ticks || *ticks == 0 || clock_gettime(CLOCK_BOOTTIME, &now) != 0) return 0;
  const double uptime = static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) / 1e9);
  return std::max(uptime - (*ticks / static_cast<double>(sysconf(_SC_CLK_TCK))), 0.0);
}

}  // namespace dtrain::telemetry
