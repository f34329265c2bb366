#include "loss_curve.hpp"

#include "rules.hpp"

namespace dtrain::report {
namespace {

/// The loss is averaged over windows of at least kMinWindowSteps steps, and about kMaxWindows at most.
constexpr int64_t kMinWindowSteps = 20;
constexpr int64_t kMaxWindows = 200;

std::vector<LossCurve::Window> windows_of(const RunLog& run) {
  const int64_t least = std::max(kMinWindowSteps, run.end().step / kMaxWindows);
  std::vector<LossCurve::Window> windows;
  double sum = 0;
  int64_t steps = 0;
  for (const RunLog::StepEvent& logged : run.steps) {
    if (!std::isfinite(logged.loss)) continue;
    sum += logged.loss * static_cast<double>(logged.steps);
    steps += logged.steps;
    if (steps < least) continue;
    windows.push_back({.step = logged.at.step, .loss = sum / static_cast<double>(steps), .lr = logged.lr});
    sum = 0;
    steps = 0;
  }
  return windows;
}

/// Returns the loss at the point where the learning rates have come to half their sum.
double loss_halfway(std::span<const LossCurve::Window> windows) {
  double left = 0;
  for (const LossCurve::Window& window : windows) left += window.lr / 2;
  for (const LossCurve::Window& window : windows) {
    left -= window.lr;
    if (left <= 0) return window.loss;
  }
  return NAN;
}

}  // namespace

LossCurve::LossCurve(const RunLog& run) {
  const std::vector<Window> windows = windows_of(run);
  if (windows.empty()) return;
  const double early = windows.front().loss;
  first = std::isfinite(run.first_loss) ? run.first_loss : early;
  // An untrained classifier has much the same loss on any batch, but a regression's first batch may be
  // unusually easy. For such tasks, raise `first` to the first window's mean, by at most tenfold.
  if (run.traits.first_loss_varies && first > 0) first = std::clamp(early, first, 10 * first);
  lowest = std::ranges::min(windows, {}, &Window::loss);
  highest = std::ranges::max(windows, {}, &Window::loss);
  std::vector<double> late;
  std::vector<double> changes;
  for (size_t i = 0; i < windows.size(); ++i) {
    if (windows.size() - i <= std::max<size_t>(windows.size() / 10, 2)) late.push_back(windows[i].loss);
    if (i > 0) changes.push_back(std::abs(windows[i].loss - windows[i - 1].loss));
  }
  recent = median(late);
  noise = median(changes);
  const double gain = early - recent;
  is_straight = gain > 4 * noise && loss_halfway(windows) - recent > gain / 3;
}

}  // namespace dtrain::report
