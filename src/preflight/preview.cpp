#include "dtrain/preflight/preview.hpp"

#include "dtrain/run/lengths.hpp"
#include "dtrain/run/period.hpp"
#include "dtrain/run/plan_text.hpp"

namespace dtrain {
namespace {

/// The limits for warning of too few steps come from Fashion-MNIST. There, 240 steps lost over two points of
/// accuracy at any learning rate, and 750 lost none. 37 steps of warmup lost one point, and 150 lost none.
constexpr int64_t kFewSteps = 500;
constexpr int64_t kShortWarmup = 100;

std::vector<Warning> risks_of_scaling(const Schedule& schedule) {
  std::vector<Warning> risks;
  const Scaling& scaling = schedule.scaling();
  if (scaling.k <= 1) return risks;
  if (schedule.total_steps() < kFewSteps) {
    risks.push_back(
        make_warning("too_few_steps",
                     "a batch of {:.4g} times the reference leaves only {}, and under {} the model is "
                     "usually worse. Use fewer nodes or a smaller batch, or lengthen schedule.length.",
                     scaling.k, counted(schedule.total_steps(), "step"), kFewSteps));
  }
  if (scaling.rule != "none" && schedule.warmup_steps() < kShortWarmup) {
    risks.push_back(make_warning("warmup_too_short",
                                 "the scaled learning rate has only {} of warmup, and under {} it often "
                                 "diverges. Lengthen schedule.warmup.",
                                 counted(schedule.warmup_steps(), "step"), kShortWarmup));
  }
  return risks;
}

Workload remaining_work(const Preview& preview, const PreviewOptions& options) {
  const Schedule& schedule = preview.next.plan.schedule;
  const int64_t last = schedule.total_steps();
  const int64_t step = preview.next.finished ? last : preview.next.progress.position.step;
  const Eta::Chore validating =
      options.validate_every ? Period(*options.validate_every, schedule).chore(step, last) : Eta::Chore{};
  const Eta::Chore saving = Period(options.save_every, schedule).chore(step, last);
  return {.nodes = preview.nodes,
          .ranks = preview.ranks,
          .steps = std::max<int64_t>(last - step, 0),
          .places = preview.batches.places,
          .waiting = preview.batches.waiting,
          .threads = options.threads,
          .bytes_per_parameter = static_cast<double>(options.bytes_per_gradient),
          .validations = validating.remaining,
          .validating_every = validating.every_seconds,
          .saves = saving.remaining,
          .saving_every = saving.every_seconds};
}

/// Returns the length of each sample, by its position in the dataset.
std::vector<int32_t> sample_lengths(const Survey& train, const Group& group) {
  std::vector<int32_t> lengths(train.data->size(), 1);
  if (!train.kind.has_lengths()) return lengths;
  for_my_shards(*train.data, group, [&](const std::shared_ptr<const Shard>& shard, int64_t index) {
    const int64_t first = train.data->positions(index).begin;
    for (int64_t i = 0; i < shard->size(); ++i) {
      lengths[first + i] = static_cast<int32_t>(train.kind.length(*shard, i));
    }
  });
  return lengths;
}

}  // namespace

std::vector<Preview> preview_launches(std::span<const LaunchPlan> launches, const Survey& train,
                                      const PreviewOptions& options) {
  Activity activity("");
  const Group alone = Group::alone(activity);
  const std::vector<int32_t> lengths = sample_lengths(train, alone);
  std::vector<Preview> previews;
  for (const LaunchPlan& launch : launches) {
    const Plan& plan = launch.next.plan;
    Preview& preview = previews.emplace_back(Preview{launch});
    append(preview.warnings, risks_of_scaling(plan.schedule));
    const auto padded_length = [&](int64_t longest, int64_t bucket) {
      return fixed_length(longest, options.on_gpus ? plan.buckets.edges()[bucket] : 0);
    };
    preview.batches = Rehearsal::run(make_deck(train, plan, alone), plan.buckets, plan.sampler_options(0, 1),
                                     launch.ranks, lengths, plan.options.batch, padded_length);
    preview.start = {{"event", "start"},
                     {"nodes", launch.nodes},
                     {"ranks", launch.ranks},
                     {"lanes", plan.lanes},
                     {"device", options.on_gpus ? "cuda" : "cpu"}};
    preview.start.update(plan_fields(plan, launch.next.progress, train, options.metric));
    preview.workload = remaining_work(preview, options);
  }
  return previews;
}

}  // namespace dtrain
