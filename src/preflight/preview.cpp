#include "dtrain/preflight/preview.hpp"

#include "dtrain/run/lengths.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/plan_text.hpp"

namespace dtrain {
namespace {

/// On Fashion-MNIST, 240 steps lost over two points at any rate and 750 lost none; 37 steps of warmup lost
/// one, and 150 none.
constexpr int64_t kFewSteps = 500;
constexpr int64_t kShortWarmup = 100;

std::vector<Warning> risks_of_scaling(const Schedule& schedule) {
  std::vector<Warning> risks;
  const Scaling& scaling = schedule.scaling();
  if (scaling.k <= 1) return risks;
  if (schedule.total_steps() < kFewSteps) {
    risks.push_back({.kind = "too_few_steps",
                     .message = fmt::format(
                         "a batch of {:.4g} times the reference leaves only {}, and under {} the model is "
                         "usually worse. Use fewer nodes or a smaller batch, or lengthen schedule.length.",
                         scaling.k, counted(schedule.total_steps(), "step"), kFewSteps)});
  }
  if (scaling.rule != "none" && schedule.warmup_steps() < kShortWarmup) {
    risks.push_back({.kind = "warmup_too_short",
                     .message = fmt::format(
                         "the scaled rate has only {} of warmup, and under {} it often diverges. Lengthen "
                         "schedule.warmup.",
                         counted(schedule.warmup_steps(), "step"), kShortWarmup)});
  }
  return risks;
}

}  // namespace

Previewer::Previewer(const Survey& train, PreviewOptions options)
    : train_(train), options_(std::move(options)), lengths_(train.data->size(), 1) {
  const TaskKind& kind = train.kind;
  if (!kind.has_lengths()) return;
  for_my_shards(*train_.data, alone_, [&](const std::shared_ptr<const Shard>& shard, int64_t index) {
    const int64_t first = train_.data->positions(index).begin;
    for (int64_t i = 0; i < shard->size(); ++i) {
      lengths_[first + i] = static_cast<int32_t>(kind.length(*shard, i));
    }
  });
}

Preview Previewer::of(const LaunchPlan& launch) const {
  const Plan& plan = launch.next.plan;
  Preview preview{launch};
  append(preview.warnings, risks_of_scaling(plan.schedule));
  preview.batches =
      Rehearsal::run(make_deck(train_, plan, alone_), plan.buckets, plan.sampler_options(0, 1), launch.ranks,
                     lengths_, plan.options.batch, [&](int64_t longest, int64_t bucket) {
                       return fixed_length(longest, options_.on_gpus ? plan.buckets.edges()[bucket] : 0);
                     });
  preview.start = {{"event", "start"},
                   {"nodes", launch.nodes},
                   {"ranks", launch.ranks},
                   {"lanes", plan.lanes},
                   {"device", options_.on_gpus ? "cuda" : "cpu"}};
  preview.start.update(plan_fields(plan, launch.next.progress, train_, options_.metric));
  preview.workload = workload(preview);
  return preview;
}

Workload Previewer::workload(const Preview& preview) const {
  const Schedule& schedule = preview.next.plan.schedule;
  const int64_t last = schedule.total_steps();
  const int64_t step = preview.next.finished ? last : preview.next.progress.position.step;
  const Eta::Chore validating =
      options_.validate_every ? Period(*options_.validate_every, schedule).chore(step, last) : Eta::Chore{};
  const Eta::Chore saving = Period(options_.save_every, schedule).chore(step, last);
  return {.nodes = preview.nodes,
          .ranks = preview.ranks,
          .steps = std::max<int64_t>(last - step, 0),
          .places = preview.batches.places,
          .waiting = preview.batches.waiting,
          .threads = options_.threads,
          .bytes_per_parameter = static_cast<double>(options_.bytes_per_gradient),
          .validations = validating.remaining,
          .validating_every = validating.every_seconds,
          .saves = saving.remaining,
          .saving_every = saving.every_seconds};
}

}  // namespace dtrain
