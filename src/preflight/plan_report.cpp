#include "dtrain/preflight/plan_report.hpp"

#include <algorithm>

#include "dtrain/report/summary.hpp"
#include "dtrain/run/plan_text.hpp"
#include "dtrain/run/run_folder.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain {
namespace {

std::vector<double> learning_rates(const Continuation& next) {
  std::vector<double> all;
  for (int64_t step = next.progress.position.step + 1;
       !next.finished && step <= next.plan.schedule.total_steps(); ++step) {
    all.push_back(next.plan.schedule.lr(step));
  }
  return all;
}

std::string resuming_text(const PlanSubject& subject, const Preview& preview) {
  const fs::path& dir = subject.dir;
  if (dir.empty()) return "a new one";
  if (subject.checkpoint.empty()) {
    return dir.string() +
           (RunFolder(dir).holds_run() ? ", from the start: it has no checkpoint" : ", a new one");
  }
  const std::string step = with_commas(preview.next.progress.position.step);
  if (preview.next.finished) {
    return fmt::format("{} is finished, at step {}: nothing would be done", dir.string(), step);
  }
  return fmt::format("{}, resumed at step {} from {}", dir.string(), step,
                     subject.checkpoint.filename().string());
}

std::string one_plan_text(const Survey& train, const Planned& planned) {
  const Preview& preview = planned.preview;
  const Plan& plan = preview.next.plan;
  std::string text =
      banner_row("launch", fmt::format("{}, {}, {}", counted(preview.nodes, "node"),
                                       counted(preview.ranks, "rank"), counted(plan.lanes, "lane")));
  text += plan_rows(plan, train.is_bucketed);
  if (!preview.next.change.empty()) text += banner_row("changed", preview.next.change);
  text += banner_row("batches", fmt::format("as drawn: {} padding, {} waiting, one bucket in {} of the steps",
                                            percent_text(preview.batches.padding, 1),
                                            percent_text(preview.batches.waiting, 1),
                                            percent_text(preview.batches.same_bucket)));
  if (const std::optional<Estimate>& estimate = planned.estimate) {
    text += banner_row("estimate", fmt::format("{} to finish, {} efficiency, {:.3g} node-hours",
                                               duration_text(estimate->seconds.total()),
                                               percent_text(estimate->efficiency), estimate->node_hours));
  }
  return text + "\n" +
         (train.is_bucketed ? "\n" + bucket_table(bucket_rows(plan, train.histogram)).str() : "");
}

std::string many_plans_text(std::span<const Planned> all) {
  TextTable table{
      {{"nodes", "ranks", "global batch", "peak rate", "warmup", "steps", "buckets", "padding", "waiting"}}};
  if (all[0].estimate) {
    table.rows[0].insert(table.rows[0].end(), {"est. time", "est. efficiency", "est. node-hours"});
  }
  for (const Planned& planned : all) {
    const Preview& preview = planned.preview;
    const Schedule& schedule = preview.next.plan.schedule;
    table.rows.push_back(
        {with_commas(preview.nodes), with_commas(preview.ranks), with_commas(preview.next.plan.global_batch),
         figure_text(schedule.scaling().peak_lr), with_commas(schedule.warmup_steps()),
         with_commas(schedule.total_steps()), with_commas(preview.next.plan.buckets.size()),
         percent_text(preview.batches.padding, 1), percent_text(preview.batches.waiting, 1)});
    if (const std::optional<Estimate>& estimate = planned.estimate) {
      table.rows.back().insert(table.rows.back().end(),
                               {duration_text(estimate->seconds.total()), percent_text(estimate->efficiency),
                                fmt::format("{:.3g}", estimate->node_hours)});
    }
  }
  return "\n\n" + table.str();
}

}  // namespace

Json planned_json(const Planned& planned, bool with_rates) {
  const Preview& preview = planned.preview;
  Json json = preview.start;
  json.update({{"padding", preview.batches.padding},
               {"waiting", preview.batches.waiting},
               {"same_bucket", preview.batches.same_bucket},
               {"finished", preview.next.finished},
               {"warnings", Json::array()}});
  for (const Warning& warning : preview.warnings) {
    json["warnings"].push_back({{"kind", warning.kind}, {"message", warning.message}});
  }
  if (const std::optional<Estimate>& estimate = planned.estimate) {
    Json time;
    for (const Phase phase : kPhases) time[name_of(phase)] = estimate->seconds[phase];
    json["estimate"] = {{"seconds", estimate->seconds.total()},
                        {"efficiency", estimate->efficiency},
                        {"node_hours", estimate->node_hours},
                        {"time", time},
                        {"notes", estimate->notes}};
  }
  if (planned.loader) json["loader"] = planned.loader->to_json();
  if (with_rates) json["rates"] = learning_rates(planned.preview.next);
  return json;
}

void print_plans(const PlanSubject& subject, std::span<const Planned> all, bool with_rates) {
  const Preview& first = all[0].preview;
  const Dataset& data = *subject.train.data;
  const std::optional<LoaderNeed>& loader = all[0].loader;
  fmt::print(
      "dtrain plan: {}{}{}{}{}", subject.train.kind.name, banner_row("run", resuming_text(subject, first)),
      banner_row("data",
                 fmt::format("{} in {}", counted(data.size(), "sample"), counted(data.shards(), "shard"))),
      loader ? banner_row("loader", loader->text()) : "",
      all.size() == 1 ? one_plan_text(subject.train, all[0]) : many_plans_text(all));
  std::vector<std::string> notes;
  for (const Planned& planned : all) {
    for (const std::string& note : planned.estimate.value_or(Estimate{}).notes) {
      if (std::ranges::count(notes, note) == 0) notes.push_back(note);
    }
  }
  if (!subject.timed_run.empty()) fmt::print("\nTimes are estimates, from {}.\n", subject.timed_run.string());
  for (const std::string& note : notes) fmt::print("  {}\n", note);
  for (const Planned& planned : all) {
    if (!with_rates) break;
    fmt::print("\nThe rate of each step, on {}:\n", counted(planned.preview.nodes, "node"));
    int64_t step = planned.preview.next.progress.position.step;
    for (const double rate : learning_rates(planned.preview.next)) fmt::print("{} {}\n", ++step, rate);
  }
  check_output();
  for (const Planned& planned : all) {
    const std::string where =
        all.size() > 1 ? fmt::format("on {}: ", counted(planned.preview.nodes, "node")) : "";
    for (const Warning& warning : planned.preview.warnings) {
      Console(Console::Style::lines).warning(where + warning.message);
    }
  }
}

}  // namespace dtrain
