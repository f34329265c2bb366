#include "step/graph_check.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/device/graph.hpp"

namespace dtrain::step {
namespace {

/// Forward is deterministic on one GPU, so the loss's tolerance can be far below the effect of a stale key.
constexpr double kReportTolerance = 1e-5;
/// A gradient that is zero but for rounding is measured against this fraction of a typical gradient's norm.
constexpr double kMinFractionOfTypical = 0.03;

/// Backward adds in no fixed order, and rounding to a 16-bit type magnifies the resulting differences.
double gradient_tolerance(const std::string& precision) {
  if (precision == "fp32") return 1e-3;
  return precision == "bf16" ? 0.1 : 0.02;
}

/// Splits `summed` into the change to the BatchNorm statistics, if there are any, and each weight's gradient.
NamedTensors parts_of(const at::Tensor& summed, const ModelState& model) {
  const int64_t statistics = model.statistics().size();
  NamedTensors parts;
  if (statistics > 0) parts.emplace_back("the change to the statistics", summed.narrow(0, 0, statistics));
  const std::vector<Range> ranges = model.weights().ranges();
  for (size_t i = 0; i < ranges.size(); ++i) {
    parts.emplace_back("the gradient of " + model.weights().tensors()[i].first,
                       summed.narrow(0, statistics + ranges[i].begin, ranges[i].size()));
  }
  return parts;
}

at::Tensor norms_of(const NamedTensors& parts) {
  return at::stack(at::_foreach_norm(c10::fmap(parts, [](const auto& part) { return part.second; })));
}

/// `sizes` and `errors` are the norms of the eager parts and of their differences from the replayed ones.
std::optional<std::string> find_mismatch(const NamedTensors& parts, std::span<const float> sizes,
                                         std::span<const float> errors, double tolerance) {
  // The typical size is a median, because the statistics are in other units than the gradients.
  std::vector<double> by_element;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (sizes[i] > 0) by_element.push_back(sizes[i] / std::sqrt(parts[i].second.numel()));
  }
  std::ranges::sort(by_element);
  const double typical = by_element.empty() ? 0 : by_element[by_element.size() / 2];
  for (size_t i = 0; i < parts.size(); ++i) {
    const double size = sizes[i] + (kMinFractionOfTypical * typical * std::sqrt(parts[i].second.numel()));
    if (errors[i] <= tolerance * size) continue;
    return fmt::format("{} differs by {:.3g}, and its norm is {:.3g}", parts[i].first, errors[i], sizes[i]);
  }
  return std::nullopt;
}

/// Returns the sum of each tensor's bit patterns, which detects any change to a single value.
at::Tensor checksums_of(const NamedTensors& tensors) {
  std::vector<at::Tensor> sums;
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor values = tensor.detach();
    sums.push_back((values.scalar_type() == at::kFloat ? values.view(at::kInt) : values).sum(at::kLong));
  }
  return at::stack(sums);
}

}  // namespace

Comparison compare_lanes(Step& step, const EagerAndReplay& runs, bool exact) {
  const at::Tensor& summed = step.buffer().summed;
  const NamedTensors parts = parts_of(summed, step.model());
  const at::Tensor of_earlier_lanes = summed.clone();
  const at::Tensor statistics = step.model().statistics().flat().clone();
  at::Tensor norms;
  at::Tensor reports;
  const std::exception_ptr failure = catch_exception([&] {
    const device::NoCollectivesGuard no_collectives;
    summed.zero_();
    runs.eager();
    const at::Tensor sizes = norms_of(parts);
    const at::Tensor expected = summed.clone();
    const at::Tensor report = step.lane_report().clone();
    summed.zero_();
    step.lane_report().zero_();
    runs.replay();
    summed.sub_(expected);
    norms = at::stack({sizes, norms_of(parts)});
    reports = at::stack({report, step.lane_report()});
  });
  summed.copy_(of_earlier_lanes);
  step.model().statistics().flat().copy_(statistics);
  if (failure) std::rethrow_exception(failure);

  runs.wait();
  norms = norms.cpu();
  reports = reports.cpu();
  if (!norms[0].isfinite().all().item<bool>() || !reports[0].isfinite().all().item<bool>()) {
    return {.conclusive = false};
  }
  if (!reports[1].allclose(reports[0], exact ? 0 : kReportTolerance, 0)) {
    return {.mismatch = "the loss or its count differs"};
  }
  const std::span<const float> both(norms.const_data_ptr<float>(), norms.numel());
  return {.mismatch = find_mismatch(parts, both.first(parts.size()), both.last(parts.size()),
                                    exact ? 0 : gradient_tolerance(step.device().precision))};
}

Comparison compare_updates(Step& step, UpdateScalars& scalars, const EagerAndReplay& runs) {
  const ReduceBuffer& buffer = step.buffer();
  const device::NoCollectivesGuard no_collectives;
  NamedTensors results;
  const auto three_steps = [&](const std::function<void()>& apply) {
    at::Tensor checksums;
    step.dry_run_updates([&] {
      results.clear();
      // The three updates differ in gradient, count and learning rate, and the second must be skipped.
      for (const double number : {1, 2, 3}) {
        buffer.head.fill_(number);
        buffer.gradients.copy_(step.model().weights().flat()).mul_(100 * number).sin_();
        if (number == 2) step.model().weights().share().in_flat(buffer.gradients).front()[0].fill_(INFINITY);
        scalars.upload(1e-3 * number);
        apply();
        results.emplace_back("what the step reports", step.outputs().nan_to_num());
      }
      results.emplace_back("the gradient that it leaves", buffer.all);
      for (const device::StateTensor& state : step.state_dict()) {
        for (const at::Tensor& values : state.local()) results.emplace_back(state.path, values);
      }
      checksums = checksums_of(results);
    });
    return checksums;
  };
  const at::Tensor expected = three_steps(runs.eager);
  const at::Tensor differs = expected != three_steps(runs.replay);
  runs.wait();
  const at::Tensor indices = differs.cpu().nonzero();
  if (indices.numel() == 0) return {};
  return {.mismatch = results.at(indices[0].item<int64_t>()).first + " differs"};
}

}  // namespace dtrain::step
