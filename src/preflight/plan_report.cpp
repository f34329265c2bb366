#include "dtrain/preflight/preview.hpp"
#include "dtrain/report/summary.hpp"
#include "dtrain/run/plan_text.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::preflight {
namespace {

std::vector<double> learning_rates(const run::RunState& next) {
  std::vector<double> all;
  for (int64_t step = next.progress.position.step + 1;
       !next.finished && step <= next.plan.schedule.total_steps(); ++step) {
    all.push_back(next.plan.schedule.lr(step));
  }
  return all;
}

std::string resuming_text(const fs::path& dir, const fs::path& checkpoint, const Preview& preview) {
  if (dir.empty()) return "a new one";
  if (checkpoint.empty()) {
    return dir.string() +
           (run::RunFolder(dir).holds_run() ? ", from the start: it has no checkpoint" : ", a new one");
  }
  const std::string step = with_commas(preview.state.progress.position.step);
  if (preview.state.finished) {
    return fmt::format("{} is finished, at step {}: nothing would be done", dir.string(), step);
  }
  return fmt::format("{}, resumed at step {} from {}", dir.string(), step, checkpoint.filename().string());
}

std::string remedy_text(const PlanReport& report, const MemoryRemedy& remedy) {
  return fmt::format("over the {} {}: {}", bytes_text(report.capacity), report.capacity_source,
                     remedy.text(report.capacity));
}

/// Lists the parts of the largest estimate, and a remedy for each launch that needs one.
std::string memory_rows(const PlanReport& report) {
  const Preview& fewest = *std::ranges::min_element(report.previews, {}, &Preview::nodes);
  if (!fewest.memory) {
    return report.why_no_memory.empty() ? "" : run::banner_row("memory", "unknown: " + report.why_no_memory);
  }
  const auto where = [&](const Preview& preview) {
    return report.previews.size() > 1 ? fmt::format("on {}, ", pluralize(preview.nodes, "node")) : "";
  };
  std::string text = run::banner_row("memory", where(fewest) + fewest.memory->text(report.on_gpus));
  for (const Preview& preview : report.previews) {
    if (preview.remedy) {
      text += run::banner_row("to fit", where(preview) + remedy_text(report, *preview.remedy));
    }
  }
  return text;
}

void add_memory(const Preview& preview, int64_t capacity, Json& json) {
  if (!preview.memory) return;
  json["sharded"] = preview.memory->is_sharded;
  Json& memory = json["memory"] = preview.memory->to_json();
  memory["capacity"] = capacity;
  if (preview.remedy) memory["remedy"] = {{"flags", preview.remedy->flags}, {"total", preview.remedy->total}};
}

std::string one_plan_text(const run::DatasetInfo& train, const Preview& preview) {
  const run::Plan& plan = preview.state.plan;
  std::string text =
      run::banner_row("launch", fmt::format("{}, {}, {}", pluralize(preview.nodes, "node"),
                                            pluralize(preview.ranks, "rank"), pluralize(plan.lanes, "lane")));
  text += run::plan_banner_rows(plan, train.is_bucketed);
  if (!plan.options.batch.shared) text += run::banner_row("limit", run::limit_text(plan));
  const std::string& change = preview.state.batch_change_text;
  if (!change.empty() && !preview.state.finished) text += run::banner_row("changed", change);
  text += run::banner_row("batches",
                          fmt::format("simulated: {} padding, {} waiting, one bucket in {} of the steps",
                                      report::percent_text(preview.batches.padding, 1),
                                      report::percent_text(preview.batches.waiting, 1),
                                      report::percent_text(preview.batches.same_bucket)));
  if (const std::optional<report::Estimate>& estimate = preview.estimate) {
    text += run::banner_row("estimate",
                            fmt::format("{} to finish, {} efficiency, {:.3g} node-hours",
                                        duration_text(estimate->seconds.total()),
                                        report::percent_text(estimate->efficiency), estimate->node_hours));
  }
  return text + "\n" +
         (train.is_bucketed ? "\n" + report::bucket_table(run::bucket_rows(plan, train.histogram)).str()
                            : "");
}

std::string many_plans_text(std::span<const Preview> previews) {
  TextTable table{
      {{"nodes", "ranks", "global batch", "peak lr", "warmup", "steps", "buckets", "padding", "waiting"}}};
  if (previews[0].memory) table.rows[0].emplace_back("memory");
  if (previews[0].estimate) {
    table.rows[0].insert(table.rows[0].end(), {"est. time", "est. efficiency", "est. node-hours"});
  }
  for (const Preview& preview : previews) {
    const schedule::Schedule& schedule = preview.state.plan.schedule;
    table.rows.push_back(
        {with_commas(preview.nodes), with_commas(preview.ranks), with_commas(preview.state.plan.global_batch),
         report::number_text(schedule.scaling().peak_lr), with_commas(schedule.warmup_steps()),
         with_commas(schedule.total_steps()), with_commas(preview.state.plan.buckets.size()),
         report::percent_text(preview.batches.padding, 1), report::percent_text(preview.batches.waiting, 1)});
    if (preview.memory) table.rows.back().push_back(bytes_text(preview.memory->total));
    if (const std::optional<report::Estimate>& estimate = preview.estimate) {
      table.rows.back().insert(table.rows.back().end(), {duration_text(estimate->seconds.total()),
                                                         report::percent_text(estimate->efficiency),
                                                         fmt::format("{:.3g}", estimate->node_hours)});
    }
  }
  const Preview& largest = *std::ranges::max_element(previews, {}, &Preview::nodes);
  return run::banner_row("limit", run::limit_text(largest.state.plan)) + "\n\n" + table.str();
}

/// A warning that holds for every node count is given once. A finished run would do nothing, and gets none.
std::vector<std::string> warning_lines(std::span<const Preview> previews) {
  std::vector<std::string> lines;
  for (const Preview& preview : previews) {
    if (preview.state.finished) continue;
    for (const run::Warning& warning : preview.warnings) {
      const bool is_common = std::ranges::all_of(previews, [&](const Preview& other) {
        return std::ranges::count(other.warnings, warning.message, &run::Warning::message) > 0;
      });
      const std::string line =
          (is_common ? "" : fmt::format("on {}: ", pluralize(preview.nodes, "node"))) + warning.message;
      if (std::ranges::count(lines, line) == 0) lines.push_back(line);
    }
  }
  return lines;
}

Json estimate_json(const report::Estimate& estimate) {
  Json time;
  for (const telemetry::Phase phase : telemetry::kPhases) time[name_of(phase)] = estimate.seconds[phase];
  return {{"seconds", estimate.seconds.total()},
          {"efficiency", estimate.efficiency},
          {"node_hours", estimate.node_hours},
          {"time", time},
          {"notes", estimate.notes}};
}

void add_estimate(const std::optional<report::Estimate>& estimate, Json& json) {
  if (estimate) json["estimate"] = estimate_json(*estimate);
}

}  // namespace

void PlanReport::print_json() const {
  for (const Preview& preview : previews) {
    Json json = preview.start;
    json.update({{"padding", preview.batches.padding},
                 {"waiting", preview.batches.waiting},
                 {"same_bucket", preview.batches.same_bucket},
                 {"finished", preview.state.finished},
                 {"warnings", Json::array()}});
    for (const run::Warning& warning : preview.warnings) {
      json["warnings"].push_back({{"kind", warning.kind}, {"message", warning.message}});
    }
    add_estimate(preview.estimate, json);
    add_memory(preview, capacity, json);
    if (loader) json["loader"] = loader->to_json();
    if (with_rates) json["rates"] = learning_rates(preview.state);
    fmt::print("{}\n", to_json_line(json));
  }
  for (const Refusal& refusal : refusals) {
    fmt::print("{}\n", to_json_line({{"nodes", refusal.nodes}, {"refusal", refusal.message}}));
  }
  telemetry::flush_stdout();
}

void PlanReport::print_text() const {
  const Dataset& data = *train.data;
  const std::string text =
      fmt::format("dtrain plan: {}{}{}{}{}{}", train.kind.name,
                  run::banner_row("run", resuming_text(dir, checkpoint, previews[0])),
                  run::banner_row("data", fmt::format("{} in {}", pluralize(data.size(), "sample"),
                                                      pluralize(data.shards(), "shard"))) +
                      run::dataset_banner_rows(train),
                  loader ? run::banner_row("loader", loader->text()) : "", memory_rows(*this),
                  previews.size() == 1 ? one_plan_text(train, previews[0]) : many_plans_text(previews));
  fmt::print("{}", printable(text));
  std::vector<std::string> notes;
  for (const Preview& preview : previews) {
    for (const std::string& note : preview.estimate.value_or(report::Estimate{}).notes) {
      if (std::ranges::count(notes, note) == 0) notes.push_back(note);
    }
  }
  if (!timed_run.empty()) fmt::print("\nTimes are estimates, from {}.\n", printable_line(timed_run.string()));
  for (const std::string& note : notes) fmt::print("  {}\n", printable(note));
  for (const Preview& preview : previews) {
    if (!with_rates) break;
    fmt::print("\nThe learning rate of each step, on {}:\n", pluralize(preview.nodes, "node"));
    int64_t step = preview.state.progress.position.step;
    for (const double rate : learning_rates(preview.state)) fmt::print("{} {}\n", ++step, rate);
  }
  telemetry::flush_stdout();
  for (const std::string& warning : warning_lines(previews)) {
    telemetry::Console(telemetry::Console::Style::lines).warning(warning);
  }
  for (const Refusal& refusal : refusals) {
    telemetry::Console(telemetry::Console::Style::lines)
        .warning(fmt::format("on {}, the run would be refused: {}", pluralize(refusal.nodes, "node"),
                             refusal.message));
  }
}

}  // namespace dtrain::preflight
