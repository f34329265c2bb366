#include <algorithm>
#include <set>

#include "chart.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/report/summary.hpp"
#include "sections.hpp"

namespace dtrain::report::page {

Html body_of_probe(const ProbeResult& probe) {
  std::vector<ProbeResult::Trial> trials = probe.trials;
  std::erase_if(trials, [](const ProbeResult::Trial& trial) { return !trial.keeps_up; });
  std::ranges::stable_sort(trials, {}, &ProbeResult::Trial::batch);
  Chart chart{.title = "Loss after the same amount of data",
              .x_label = "global batch, in " + probe.unit + "s",
              .may_be_log = true,
              .doubles_x = true,
              .width = 520};
  for (const ProbeResult::Trial& trial : trials) {
    const std::string name = trial.remedy.empty() ? "as it is" : trial.remedy;
    if (std::ranges::count(chart.series, name, &Series::name) == 0) {
      chart.series.push_back(
          {.name = name, .colour = std::min(static_cast<int>(chart.series.size()), kColours)});
    }
    std::ranges::find(chart.series, name, &Series::name)
        ->points.push_back({.x = static_cast<double>(trial.batch), .y = trial.loss});
  }
  std::set<std::pair<bool, double>> marks;
  for (const ProbeResult::Trial& trial : trials) {
    if (std::isfinite(trial.mark)) marks.emplace(trial.is_like_sgd, trial.mark);
  }
  for (const auto& [is_like_sgd, mark] : marks) {
    chart.series.push_back({.name = is_like_sgd ? "the mark for SGD" : "the mark",
                            .colour = kColours,
                            .points = {{.x = static_cast<double>(trials.front().batch), .y = mark},
                                       {.x = static_cast<double>(trials.back().batch), .y = mark}}});
  }
  return html(
      "<p class='faint'>The probe took {}, and {} of the work of a whole run.</p>\n"
      "<div class='charts pairs'><pre class='card'>{}</pre>\n{}</div>\n<h2>Trials</h2>\n{}"
      "<p class='faint'>A trial keeps up if its loss is no higher than its mark, which is the loss that the "
      "reference batch reaches on less data, as the mean of two seeds.</p>\n",
      duration_text(probe.seconds), percent_text(probe.work), probe.advice_text(), chart.draw(),
      table_of(probe.table()));
}

}  // namespace dtrain::report::page
