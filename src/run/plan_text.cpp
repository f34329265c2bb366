#include "dtrain/run/plan_text.hpp"

namespace dtrain::run {
namespace {

std::string lane_batch_text(const Plan& plan) {
  if (plan.global_batch % plan.lanes == 0) return with_commas(plan.global_batch / plan.lanes);
  const double mean = static_cast<double>(plan.global_batch) / static_cast<double>(plan.lanes);
  return "about " + (mean < 100 ? fmt::format("{:.1f}", mean) : with_commas(std::llround(mean)));
}

}  // namespace

std::string limit_text(const Plan& plan) {
  const BatchLimit& limit = plan.options.limit;
  if (!limit.batch) return "none: the global batch grows with the lanes";
  const std::string key = limit.is_auto ? "scale.max_batch (auto)" : "scale.max_batch";
  const std::string size = pluralize(*limit.batch, plan.options.batch.unit());
  if (!plan.options.batch.shared) return fmt::format("{} lets the global batch grow to {}", key, size);
  return fmt::format("{} holds the global batch at {}, which the lanes split finer; {}", key, size,
                     limit.reach_text());
}

std::string banner_row(std::string_view label, std::string_view value) {
  return fmt::format("\n  {:<9} {}", label, value);
}

std::string dataset_banner_rows(const DatasetInfo& train) {
  if (train.parts.size() == 1 && train.parts[0].weight == 1) return "";
  double epoch = 0;
  for (const DatasetPart& part : train.parts) epoch += static_cast<double>(part.uses());
  std::string rows;
  for (const DatasetPart& part : train.parts) {
    rows += banner_row(rows.empty() ? "datasets" : "",
                       fmt::format("{}: {} at weight {} give {} in an epoch ({:.3g}%)", part.path.string(),
                                   pluralize(part.included(), "sample"), part.weight,
                                   with_commas(part.uses()), 100 * static_cast<double>(part.uses()) / epoch));
  }
  return rows;
}

std::string plan_banner_rows(const Plan& plan, bool is_bucketed) {
  const schedule::Schedule& schedule = plan.schedule;
  const schedule::LrScaling& scaling = schedule.scaling();
  const std::string buckets =
      fmt::format("; {}, {:.1f}% padding", pluralize(plan.buckets.size(), "bucket"), 100 * plan.padding);
  const auto drops = c10::fmap(schedule.decay_steps(), [](int64_t step) { return with_commas(step); });
  std::string falls = drops.empty() ? "" : ", drops after " + join(drops, " and ");
  if (const auto stable = schedule.last_stable_step()) falls = ", cooldown after " + with_commas(*stable);
  return banner_row("batch", fmt::format("global batch {} ({} per lane){}",
                                         pluralize(plan.global_batch, plan.options.batch.unit()),
                                         lane_batch_text(plan), is_bucketed ? buckets : "")) +
         (plan.options.batch.shared ? banner_row("limit", limit_text(plan)) : "") +
         banner_row(
             "lr",
             fmt::format("{}, rule {}: k = {:.4g} against a reference of {}, peak learning rate {:.4g}{}",
                         plan.options.optimizer, scaling.rule, scaling.batch_ratio,
                         with_commas(plan.options.scale.reference_batch.value_or(0)), scaling.peak_lr,
                         scaling.capped ? ", held at scale.max_lr" : "")) +
         banner_row("schedule", fmt::format("{}, {} ({} per epoch), warmup {}{}", plan.options.schedule.name,
                                            pluralize(schedule.total_steps(), "step"),
                                            with_commas(schedule.steps_per_epoch()),
                                            with_commas(schedule.warmup_steps()), falls));
}

std::vector<report::RunLog::Bucket> bucket_rows(const Plan& plan,
                                                const sampling::LengthHistogram& histogram) {
  const sampling::Buckets& buckets = plan.buckets;
  const std::vector<int64_t> counts = buckets.count_samples(histogram);
  const std::vector<int64_t> steps = buckets.steps_per_epoch(counts, plan.lanes);
  std::vector<sampling::LengthHistogram> parts(buckets.size());
  for (const auto& entry : histogram) parts[buckets.bucket_of(entry.first)].insert(entry);
  std::vector<report::RunLog::Bucket> rows;
  rows.reserve(parts.size());
  for (int64_t b = 0; b < buckets.size(); ++b) {
    rows.push_back({.edge = buckets.edges()[b],
                    .batch = buckets.capacity(b),
                    .samples = counts[b],
                    .steps = steps[b],
                    .padding = counts[b] > 0 ? buckets.padding(parts[b]) : 0});
  }
  return rows;
}

Json plan_event_fields(const Plan& plan, const Progress& progress, const DatasetInfo& train,
                       const TaskKind::Metric& metric) {
  const schedule::Schedule& schedule = plan.schedule;
  const schedule::BatchChange& change = schedule.batch_change();
  Json buckets = Json::array();
  for (const report::RunLog::Bucket& row : bucket_rows(plan, train.histogram)) {
    buckets.push_back({{"edge", row.edge},
                       {"batch", row.batch},
                       {"samples", row.samples},
                       {"steps", row.steps},
                       {"padding", row.padding}});
  }
  Json datasets = Json::array();
  for (const DatasetPart& part : train.parts) {
    datasets.push_back({{"samples", part.positions.size()}, {"weight", part.weight}, {"uses", part.uses()}});
  }
  const BatchLimit& limit = plan.options.limit;
  return {{"global_batch", plan.global_batch},
          {"max_batch", limit.batch ? Json(*limit.batch) : Json()},
          {"most_nodes", plan.options.batch.shared ? Json(limit.most_nodes) : Json()},
          {"rule", schedule.scaling().rule},
          {"scale", schedule.scaling().batch_ratio},
          {"peak_lr", schedule.scaling().peak_lr},
          {"warmup_steps", schedule.warmup_steps()},
          {"ramp_steps", std::max<int64_t>(change.step + change.ramp_steps - progress.position.step, 0)},
          {"steps_per_epoch", schedule.steps_per_epoch()},
          {"total_steps", schedule.total_steps()},
          {"drops", schedule.decay_steps()},
          {"bucket_edges", plan.buckets.edges()},
          {"buckets", buckets},
          {"datasets", datasets},
          {"excluded", train.excluded},
          {"metric", metric.name},
          {"higher_is_better", metric.higher_is_better},
          {"step", progress.position.step}};
}

}  // namespace dtrain::run
