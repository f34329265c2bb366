#include <algorithm>
#include <functional>
#include <set>

#include "chart.hpp"
#include "sections.hpp"

namespace dtrain::report::page {
namespace {

using XValue = std::function<double(const RunLog::Progress&)>;

std::vector<Point> training_points(const RunLog& run, double RunLog::StepEvent::* field, const XValue& x_of) {
  std::vector<Point> points;
  points.reserve(run.steps.size());
  for (const RunLog::StepEvent& steps : run.steps) points.push_back({.x = x_of(steps.at), .y = steps.*field});
  return points;
}

std::vector<Point> validation_points(const RunLog& run, const std::string& set, const std::string& score,
                                     const XValue& x_of) {
  std::vector<Point> points;
  for (const RunLog::Validation& validation : run.validations) {
    if (validation.set == set) points.push_back({.x = x_of(validation.at), .y = validation.score(score)});
  }
  return points;
}

/// Returns the metrics to chart, with valid.metric first. Any other metric that is always 0 or always 1, as
/// cut_short or top5 may be, is left out.
std::vector<std::string> metrics_of(const RunLog& run) {
  std::map<std::string, std::set<double>> values;
  for (const RunLog::Validation& validation : run.validations) {
    for (const auto& [name, value] : validation.scores) {
      if (std::isfinite(value) && name != "loss") values[name].insert(value);
    }
  }
  std::vector<std::string> names;
  for (const auto& [name, seen] : values) {
    const bool is_constant = seen.size() == 1 && (seen.contains(0) || seen.contains(1));
    if (is_constant && name != run.metric) continue;
    names.insert(name == run.metric ? names.begin() : names.end(), name);
  }
  return names;
}

}  // namespace

Html run_charts(const RunLog& run) {
  const XValue by_step = [](const RunLog::Progress& at) { return static_cast<double>(at.step); };
  std::set<std::string> sets;
  for (const RunLog::Validation& validation : run.validations) sets.insert(validation.set);
  const auto with_sets = [&](Chart chart, const std::string& score) {
    int colour = 1;
    for (const std::string& set : sets) {
      chart.series.push_back({.name = set.empty() ? "validation" : set,
                              .colour = std::min(colour++, kColours),
                              .points = validation_points(run, set, score, by_step)});
    }
    return chart;
  };
  const auto of_training = [&](const char* title, double RunLog::StepEvent::* field, bool may_be_log) {
    return Chart{.title = title,
                 .x_label = "step",
                 .series = {{.name = "training", .points = training_points(run, field, by_step)}},
                 .may_be_log = may_be_log,
                 .from_zero = !may_be_log};
  };
  Html charts = with_sets(of_training("Loss", &RunLog::StepEvent::loss, true), "loss").draw();
  for (const std::string& name : metrics_of(run)) {
    charts += with_sets({.title = name, .x_label = "step"}, name).draw();
  }
  charts += of_training("Learning rate", &RunLog::StepEvent::lr, false).draw();
  charts += of_training("Samples per second", &RunLog::StepEvent::samples_per_s, false).draw();
  charts += of_training("Gradient norm", &RunLog::StepEvent::grad_norm, true).draw();
  charts += of_training("Gradient noise scale", &RunLog::StepEvent::noise_scale, true).draw();
  return html("<div class='charts'>\n{}</div>\n", charts);
}

Html comparison_charts(const Comparison& comparison) {
  double longest = 0;
  Html legend;
  for (int i = 0; const Comparison::Row& row : comparison.rows) {
    longest = std::max(longest, row.run->end().seconds);
    if (i <= kColours) legend += legend_entry(i, i < kColours ? row.name : "the others");
    ++i;
  }
  std::pair<std::string, double> unit = {"seconds", 1};
  if (longest > 600) unit = {"minutes", 60};
  if (longest > 36000) unit = {"hours", 3600};
  const std::vector<std::pair<std::string, XValue>> axes = {
      {"samples seen", [](const RunLog::Progress& at) { return at.samples; }},
      {"wall time, in " + unit.first, [&](const RunLog::Progress& at) { return at.seconds / unit.second; }}};

  Html charts;
  const auto overlay = [&](const std::string& title, bool may_be_log, const auto& points_of) {
    for (const auto& [name, x_of] : axes) {
      Chart chart{
          .title = title, .x_label = name, .may_be_log = may_be_log, .width = 520, .has_legend = false};
      for (int i = 0; const Comparison::Row& row : comparison.rows) {
        chart.series.push_back(
            {.name = row.name, .colour = std::min(i++, kColours), .points = points_of(*row.run, x_of)});
      }
      charts += chart.draw();
    }
  };
  overlay("Training loss", true, [](const RunLog& run, const XValue& x_of) {
    return training_points(run, &RunLog::StepEvent::loss, x_of);
  });
  if (comparison.metric != "loss") {
    overlay("Validation " + comparison.metric, false, [&](const RunLog& run, const XValue& x_of) {
      return validation_points(run, "", comparison.metric, x_of);
    });
  }
  overlay("Validation loss", true,
          [](const RunLog& run, const XValue& x_of) { return validation_points(run, "", "loss", x_of); });
  overlay("Learning rate", false, [](const RunLog& run, const XValue& x_of) {
    return training_points(run, &RunLog::StepEvent::lr, x_of);
  });
  return html("<ul class='legend'>{}</ul><div class='charts pairs'>\n{}</div>\n", legend, charts);
}

}  // namespace dtrain::report::page
