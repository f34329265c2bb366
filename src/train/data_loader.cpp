#include "train/data_loader.hpp"

namespace dtrain::train {
namespace {

telemetry::LoaderStats count_tokens(const Samples& samples, const TaskKind& kind, const Collation& how) {
  const auto count = static_cast<double>(samples.size());
  if (!kind.has_lengths()) return {.padded_tokens = count, .real_tokens = count};
  int64_t longest = 0;
  int64_t filled = 0;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    const int64_t length = kind.length(*sample.shard, sample.index);
    longest = std::max(longest, length);
    filled += length;
  }
  return {.padded_tokens = count * static_cast<double>(how.padded_length(longest)),
          .real_tokens = static_cast<double>(filled)};
}

}  // namespace

Collation training_collation(const device::Device& device, const sampling::Buckets& buckets, int64_t bucket,
                             std::optional<RandomKey> epoch) {
  if (!device.is_gpu()) return {.epoch = epoch};
  return {.epoch = epoch, .room = buckets.edges()[bucket], .gpu = device.torch};
}

DataLoader::DataLoader(Options options, sampling::BucketIndex index, const run::RunState& state,
                       const run::DatasetInfo& train, const Task& task, loader::ThreadPool& workers,
                       const mpi::Group& group)
    : options_(std::move(options)),
      plan_(state.plan),
      train_(train),
      task_(task),
      workers_(workers),
      group_(group.duplicate()),
      sampler_(std::move(index), plan_.buckets, plan_.sampler_options(group.rank(), group.size()),
               {.all_reduce_max = [this](std::span<int64_t> values) { group_.all_reduce_max(values); },
                .run_on_all = [this](const std::function<void()>& work) { group_.run_on_all(work); }},
               state.progress.position, state.progress.closed_partitions),
      next_step_(state.progress.position.step) {}

std::future<DataLoader::Loaded> DataLoader::load(const sampling::LanePlan& lane, RandomKey epoch) {
  Collation how = training_collation(options_.device, plan_.buckets, lane.bucket, epoch);
  how.cache = options_.cache;
  const int64_t steps_left = plan_.schedule.total_steps() - next_step_;
  how.closing = steps_left <= options_.mosaic_off.in_steps(plan_.schedule.steps_per_epoch());
  // The job does not capture `this`, because the thread pool may run it after the loader is destroyed.
  return workers_.submit([&task = task_, &train = train_, positions = lane.uses, how] {
    const Stopwatch begun;
    const Samples samples(*train.data, positions);
    Loaded loaded(step::make_batch(task, samples, how),
                  {.since_start = begun, .thread = loader::ThreadPool::thread_index()});
    loaded.second.stats = count_tokens(samples, train.kind, how);
    loaded.second.stats.seconds = begun.seconds();
    return loaded;
  });
}

StepInput DataLoader::next() {
  for (; std::ssize(pending_) <= options_.prefetch && next_step_ < plan_.schedule.total_steps();
       ++next_step_) {
    Pending& pending = pending_.emplace_back(Pending{.plan = sampler_.next()});
    const RandomKey epoch = step::augmentation_key(plan_.options.seed, pending.plan.position.epoch);
    for (const sampling::LanePlan& lane : pending.plan.lanes) pending.batches.push_back(load(lane, epoch));
  }
  StepInput step{.plan = std::move(pending_.front().plan)};
  step.failure = catch_exception([&] {
    for (std::future<Loaded>& future : pending_.front().batches) {
      auto [batch, loading] = future.get();
      step.batches.push_back(std::move(batch));
      step.timings.push_back(loading);
      group_.rank_status().report_progress();
    }
  });
  pending_.pop_front();
  return step;
}

}  // namespace dtrain::train
