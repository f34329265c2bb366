#include "dtrain/telemetry/time_breakdown.hpp"

#include <algorithm>
#include <cmath>

namespace dtrain::telemetry {

LoaderStats& LoaderStats::operator+=(const LoaderStats& more) {
  padded_tokens += more.padded_tokens;
  real_tokens += more.real_tokens;
  seconds += more.seconds;
  return *this;
}

PhaseSeconds TimeBreakdown::mean() const {
  PhaseSeconds all;
  for (const Rank& rank : ranks) all += rank.seconds;
  for (double& seconds : all.values) seconds /= static_cast<double>(ranks.size());
  return all;
}

double TimeBreakdown::sync_norm_seconds() const {
  double all = 0;
  for (const Rank& rank : ranks) all += rank.sync_norm_seconds;
  return all / static_cast<double>(ranks.size());
}

LoaderStats TimeBreakdown::loader_totals() const {
  LoaderStats all;
  for (const Rank& rank : ranks) all += rank.loader;
  return all;
}

double TimeBreakdown::padding() const {
  const LoaderStats all = loader_totals();
  return all.padded_tokens > 0 ? 1 - (all.real_tokens / all.padded_tokens) : 0;
}

Json TimeBreakdown::to_event() const {
  // Rounding keeps the `account` event short, since one line may hold the numbers of a thousand ranks.
  const auto round_to_100us = [](double seconds) { return std::round(seconds * 1e4) / 1e4; };
  Json columns;
  const bool has_sync_norm = sync_norm_seconds() > 0;
  for (const Rank& rank : ranks) {
    columns["host"].push_back(rank.host);
    columns["lanes"].push_back(rank.lanes);
    for (const Phase phase : kPhases) columns[name_of(phase)].push_back(round_to_100us(rank.seconds[phase]));
    if (has_sync_norm) columns["sync_norm"].push_back(round_to_100us(rank.sync_norm_seconds));
    columns["loading"].push_back(round_to_100us(rank.loader.seconds));
    columns["places"].push_back(std::llround(rank.loader.padded_tokens));
    columns["filled"].push_back(std::llround(rank.loader.real_tokens));
  }
  return {
      {"event", "account"},         {"step", step},         {"steps", steps},  {"seconds", mean().total()},
      {"same_bucket", same_bucket}, {"padding", padding()}, {"ranks", columns}};
}

std::optional<TimeBreakdown> TimeBreakdown::from_event(const Json& event) {
  try {
    TimeBreakdown breakdown{
        .step = event.at("step"), .steps = event.at("steps"), .same_bucket = event.at("same_bucket")};
    const Json& columns = event.at("ranks");
    for (size_t i = 0; i < columns.at("host").size(); ++i) {
      const auto amount = [&](const char* name) {
        return std::clamp(columns.at(name).at(i).get<double>(), 0.0, 1e15);
      };
      Rank rank{.host = columns.at("host").at(i),
                .lanes = std::max<int64_t>(std::llround(amount("lanes")), 1),
                .loader = {.padded_tokens = amount("places"),
                           .real_tokens = amount("filled"),
                           .seconds = amount("loading")},
                .sync_norm_seconds = columns.contains("sync_norm") ? amount("sync_norm") : 0};
      for (const Phase phase : kPhases) rank.seconds[phase] = amount(name_of(phase));
      breakdown.ranks.push_back(std::move(rank));
    }
    if (breakdown.ranks.empty() || breakdown.steps < 0) return std::nullopt;
    return breakdown;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace dtrain::telemetry
