#include <algorithm>
#include <numeric>

#include "dtrain/report/summary.hpp"
#include "sections.hpp"

namespace dtrain::report::page {
namespace {

constexpr size_t kMaxRanksShown = 16;
/// The colour of each phase, in the order of Phase. Computing is blue, and waiting for other ranks is red.
constexpr std::array<int, telemetry::kPhases.size()> kPhaseColours = {1, 0, 3, 4, 5, 2, 6, 9, 8};

int colour_of(Phase phase) { return kPhaseColours.at(static_cast<size_t>(phase)); }

Html bar_of(const std::string& name, const telemetry::PhaseSeconds& seconds, double longest) {
  Html parts;
  for (const Phase phase : telemetry::kPhases) {
    if (!(seconds[phase] > 0)) continue;
    parts += html("<span class='c{}' style='width:{:.2f}%' title='{}: {:.2f} s, {}'></span>",
                  colour_of(phase), 100 * seconds[phase] / longest, name_of(phase), seconds[phase],
                  percent_text(seconds[phase] / seconds.total(), 1));
  }
  return html("<span>{}</span><div class='bar'>{}</div><span class='faint'>{}</span>\n", name, parts,
              duration_text(seconds.total()));
}

Html card_of(const Html& legend, const Html& bars, const std::string& note) {
  return html(
      "<div class='card'><ul class='legend'>{}</ul><div class='bars'>\n{}</div><p "
      "class='faint'>{}</p></div>\n",
      legend, bars, note);
}

}  // namespace

Html time_by_rank(const RunLog::Launch& launch) {
  const std::vector<telemetry::TimeBreakdown::Rank>& ranks = launch.times.ranks;
  const telemetry::PhaseSeconds mean = launch.times.mean();
  Html legend;
  for (const Phase phase : telemetry::kPhases) {
    legend += legend_entry(colour_of(phase),
                           fmt::format("{} {}", name_of(phase), percent_text(mean[phase] / mean.total(), 1)));
  }
  double longest = 0;
  for (const telemetry::TimeBreakdown::Rank& rank : ranks) longest = std::max(longest, rank.seconds.total());
  Html bars = bar_of("all ranks", mean, longest);
  if (!launch.has_rank_times) {
    return card_of(legend, bars, "This launch has not logged each rank's times, so start-up is not counted.");
  }

  std::vector<size_t> shown(ranks.size() > 1 ? ranks.size() : 0);
  std::iota(shown.begin(), shown.end(), 0);
  std::string note = sync_norm_text(launch.times);
  if (shown.size() > kMaxRanksShown) {
    std::ranges::stable_sort(shown, {}, [&](size_t rank) { return ranks[rank].seconds[Phase::wait]; });
    shown.erase(shown.begin() + kMaxRanksShown - 4, shown.end() - 4);
    note += fmt::format(
        " Of {}, these are the {} that waited least, which are the slowest, and the 4 that waited most.",
        pluralize(std::ssize(ranks), "rank"), kMaxRanksShown - 4);
  }
  for (const size_t rank : shown) {
    bars += bar_of(fmt::format("rank {} on {}", rank, ranks[rank].host), ranks[rank].seconds, longest);
  }
  return card_of(legend, bars, note);
}

Html time_by_run(const Comparison& comparison) {
  Html legend;
  for (const Phase phase : telemetry::kPhases) legend += legend_entry(colour_of(phase), name_of(phase));
  std::vector<telemetry::PhaseSeconds> totals;
  double longest = 0;
  for (const Comparison::Row& row : comparison.rows) {
    telemetry::PhaseSeconds& total = totals.emplace_back();
    for (const RunLog::Launch& launch : row.run->launches) total += launch.times.mean();
    longest = std::max(longest, total.total());
  }
  Html bars;
  for (size_t i = 0; i < totals.size(); ++i) bars += bar_of(comparison.rows[i].name, totals[i], longest);
  return card_of(legend, bars, "");
}

}  // namespace dtrain::report::page
