#include "dtrain/report/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/text.hpp"
#include "dtrain/report/classes.hpp"
#include "dtrain/report/diagnosis.hpp"

namespace dtrain::report {
namespace {

/// The comparison table shows at most this many config keys, or it would be too wide to read.
constexpr size_t kMaxKeyColumns = 4;

TextTable phase_table(const telemetry::TimeBreakdown& times) {
  const telemetry::PhaseSeconds mean = times.mean();
  TextTable table{{{"phase", "seconds", "share"}}};
  if (times.ranks.size() > 1) table.rows[0].insert(table.rows[0].end(), {"least", "most", "on rank"});
  for (const Phase phase : telemetry::kPhases) {
    table.rows.push_back(
        {name_of(phase), fmt::format("{:.2f}", mean[phase]), percent_text(mean[phase] / mean.total(), 1)});
    if (times.ranks.size() == 1) continue;
    const auto of_phase = [&](const telemetry::TimeBreakdown::Rank& rank) { return rank.seconds[phase]; };
    const auto [least, most] = std::ranges::minmax_element(times.ranks, {}, of_phase);
    table.rows.back().insert(table.rows.back().end(),
                             {fmt::format("{:.2f}", of_phase(*least)), fmt::format("{:.2f}", of_phase(*most)),
                              std::to_string(most - times.ranks.begin())});
  }
  return table;
}

std::string wrapped(std::string_view text, std::string_view indent) {
  constexpr size_t kColumns = 100;
  std::string lines;
  std::string line(indent);
  for (const std::string_view word : split_words(text)) {
    if (line.size() > indent.size() && line.size() + word.size() >= kColumns) {
      lines += line + "\n";
      line = indent;
    }
    line += (line.size() > indent.size() ? " " : "") + printable_line(word);
  }
  return lines + line + "\n";
}

std::string run_text(const RunLog& run, const std::string& name) {
  std::string text = fmt::format("{}: {}\n", printable_line(name), printable_line(outcome_text(run)));
  if (run.unreadable_lines > 0) {
    text += fmt::format("  Left out: {} of metrics.jsonl that could not be read.\n",
                        pluralize(run.unreadable_lines, "line"));
  }
  const std::vector<Finding> findings = diagnose(run);
  if (findings.empty()) text += "  No findings.\n";
  for (size_t i = 0; i < findings.size(); ++i) {
    text += fmt::format("  {}. {}\n{}", i + 1, findings[i].kind, wrapped(findings[i].message(), "     "));
  }
  return text;
}

}  // namespace

std::string number_text(double value) { return std::isfinite(value) ? fmt::format("{:.4g}", value) : "-"; }

std::string percent_text(double share, int decimals) {
  return std::isfinite(share) ? fmt::format("{:.{}f}%", 100 * share, decimals) : "-";
}

std::string sync_norm_text(const telemetry::TimeBreakdown& times) {
  if (times.sync_norm_seconds() == 0) return "";
  return fmt::format(
      "Within the reduce phase, synchronised BatchNorm took {:.2f} s, which is {} of the steps' time.",
      times.sync_norm_seconds(), percent_text(times.sync_norm_seconds() / times.mean().step_total(), 1));
}

std::string outcome_text(const RunLog& run) {
  const RunLog::Launch& last = run.launches.back();
  std::string text = fmt::format(
      "{} at step {} of {} after {}, on {}, {} ({})",
      run.status == "running" ? "running, or killed," : run.status, with_commas(run.end().step),
      with_commas(last.total_steps), duration_text(run.end().seconds), pluralize(last.nodes, "node"),
      pluralize(last.ranks, "rank"), last.device_name.empty() ? last.device : last.device_name);
  if (run.launches.size() > 1) text += fmt::format(", in {} launches", run.launches.size());
  return text;
}

std::string timed_launch_text(const RunLog& run) {
  if (run.launches.size() == 1) return "";
  return fmt::format(" of launch {}", &run.timed_launch() - run.launches.data() + 1);
}

std::vector<std::string> time_to_score_text(const Comparison& comparison) {
  constexpr size_t kMostSentences = 9;
  if (comparison.metric.empty()) {
    return {"No run has a validation score, so none is known to reach the same model."};
  }
  const auto base = std::ranges::find(comparison.rows, comparison.baseline, &Comparison::Row::name);
  std::vector<std::string> sentences = {
      fmt::format("The baseline, {}, reached its best {} of {} after {}.", base->name, comparison.metric,
                  number_text(comparison.target), duration_text(base->seconds_to_score))};
  for (const Comparison::Row& row : comparison.rows) {
    if (&row == &*base || row.place == 0 || sentences.size() == kMostSentences) continue;
    if (!row.began_alike) {
      sentences.push_back(fmt::format("{} began at step {} of another run, so its time cannot be compared.",
                                      row.name, with_commas(row.run->first_step())));
      continue;
    }
    if (std::isfinite(row.seconds_to_score)) {
      sentences.push_back(
          fmt::format("{} reached that after {}.", row.name, duration_text(row.seconds_to_score)));
      continue;
    }
    sentences.push_back(fmt::format(
        "{} {} that. It reached {} after {}, and the baseline did after {}.", row.name,
        row.run->status == "finished" ? "never reached" : "has not reached", number_text(row.score),
        duration_text(row.run->best()->at.seconds), duration_text(row.baseline_seconds_to_own_score)));
  }
  return sentences;
}

std::string speed_up_text(const Comparison& comparison) {
  return fmt::format("Speed-up is {} {}. Efficiency is the speed-up divided by the ratio of the ranks.",
                     comparison.metric.empty() ? "only samples per second, against"
                                               : "how many times sooner a run had the best score of",
                     comparison.baseline);
}

TextTable comparison_table(const Comparison& comparison) {
  TextTable table{
      {{"place", "run", comparison.metric.empty() ? "score" : comparison.metric, "time to score", "speed-up",
        "efficiency", "samples/s", "status", "nodes", "ranks", "time", "node-hours"}}};
  const auto times_text = [](double ratio) {
    return std::isfinite(ratio) ? fmt::format("{:.2f}×", ratio) : "-";
  };
  const std::span keys = std::span(comparison.keys).first(std::min(comparison.keys.size(), kMaxKeyColumns));
  table.rows[0].insert(table.rows[0].end(), keys.begin(), keys.end());
  for (const Comparison::Row& row : comparison.rows) {
    const RunLog::Launch& launch = row.run->timed_launch();
    const std::string missed = row.place > 0 && row.began_alike ? "never" : "-";
    table.rows.push_back({row.place > 0 ? std::to_string(row.place) : "-", row.name, number_text(row.score),
                          std::isfinite(row.seconds_to_score) ? duration_text(row.seconds_to_score) : missed,
                          times_text(row.speed_up), percent_text(row.efficiency), times_text(row.throughput),
                          row.run->status, with_commas(launch.nodes), with_commas(launch.ranks),
                          duration_text(row.run->end().seconds), fmt::format("{:.3g}", row.node_hours)});
    for (const std::string& key : keys) table.rows.back().push_back(row.run->config_value(key));
  }
  return table;
}

TextTable bucket_table(std::span<const RunLog::Bucket> buckets) {
  TextTable table{{{"up to length", "samples", "batch per lane", "steps per epoch", "padding"}}};
  for (const RunLog::Bucket& bucket : buckets) {
    table.rows.push_back({with_commas(bucket.edge), with_commas(bucket.samples), with_commas(bucket.batch),
                          with_commas(bucket.steps), percent_text(bucket.padding, 1)});
  }
  return table;
}

std::string summary_text(std::span<const RunLog> runs) {
  if (runs.size() == 1) {
    const RunLog::Launch& launch = runs[0].timed_launch();
    const telemetry::TimeBreakdown& times = launch.times;
    const std::string until = times.step < launch.last_step ? " up to step " + with_commas(times.step) : "";
    return fmt::format("{}\nTime{}{}, as a mean over the ranks:\n{}{}{}", run_text(runs[0], runs[0].name),
                       timed_launch_text(runs[0]), until, phase_table(times).str(),
                       times.sync_norm_seconds() > 0 ? sync_norm_text(times) + "\n" : "",
                       ValidatedClasses::read(runs[0]).text());
  }
  const Comparison comparison(runs);
  std::string text;
  for (const std::string& sentence : time_to_score_text(comparison)) text += wrapped(sentence, "");
  text += "\n" + comparison_table(comparison).str() + wrapped(speed_up_text(comparison), "  ");
  if (comparison.keys.size() > kMaxKeyColumns) {
    text += wrapped(
        "These config keys differ too: " + join(std::span(comparison.keys).subspan(kMaxKeyColumns), ", "),
        "  ");
  }
  text += "\n";
  for (const Comparison::Row& row : comparison.rows) text += run_text(*row.run, row.name);
  return text;
}

Json summary_json(std::span<const RunLog> runs) {
  const Comparison comparison(runs);
  std::vector<Json> findings;
  for (const auto& [finding, name] : comparison.findings()) {
    findings.emplace_back(finding.to_json())["run"] = name;
  }
  Json listed = Json::array();
  for (const Comparison::Row& row : comparison.rows) {
    const RunLog::Launch& launch = row.run->timed_launch();
    Json time;
    for (const Phase phase : telemetry::kPhases) time[name_of(phase)] = launch.times.mean()[phase];
    Json config = Json::object();
    for (const std::string& key : comparison.keys) config[key] = row.run->config_value(key);
    listed.push_back({{"run", row.name},
                      {"status", row.run->status},
                      {"nodes", launch.nodes},
                      {"ranks", launch.ranks},
                      {"step", row.run->end().step},
                      {"samples", std::llround(row.run->end().samples)},
                      {"seconds", row.run->end().seconds},
                      {"node_hours", row.node_hours},
                      {"seconds_to_score", row.seconds_to_score},
                      {"throughput", row.throughput},
                      {"speed_up", row.speed_up},
                      {"efficiency", row.efficiency},
                      {"score", row.score},
                      {"place", row.place > 0 ? Json(row.place) : Json()},
                      {"time", time},
                      {"sync_norm_s", launch.times.sync_norm_seconds()},
                      {"differs", config},
                      {"unreadable_lines", row.run->unreadable_lines}});
  }
  // The classes of a sweep's thousand runs would come to gigabytes.
  if (runs.size() == 1) listed[0]["by_class"] = ValidatedClasses::read(runs[0]).to_json();
  return {{"findings", findings},
          {"metric", comparison.metric},
          {"baseline", comparison.baseline},
          {"runs", listed}};
}

}  // namespace dtrain::report
