#include "train/data_loader.hpp"

namespace dtrain {
namespace {

Load count_tokens(const Samples& samples, const TaskKind& kind, const Collation& how) {
  const auto count = static_cast<double>(samples.size());
  if (!kind.has_lengths()) return {.places = count, .filled = count};
  int64_t longest = 0;
  int64_t filled = 0;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    const int64_t length = kind.length(*sample.shard, sample.index);
    longest = std::max(longest, length);
    filled += length;
  }
  return {.places = count * static_cast<double>(how.padded_length(longest)),
          .filled = static_cast<double>(filled)};
}

}  // namespace

Collation training_collation(const device::Device& device, const Buckets& buckets, int64_t bucket,
                             std::optional<RandomKey> epoch) {
  if (!device.is_gpu()) return {.epoch = epoch};
  return {.epoch = epoch, .room = buckets.edges()[bucket], .gpu = device.torch};
}

Feed::Feed(const Options& options, Deck deck, const Buckets& buckets, const Task& task, const Dataset& data,
           Workers& workers, const Group& group)
    : options_(options),
      buckets_(buckets),
      task_(task),
      data_(data),
      workers_(workers),
      agreement_(group.duplicate()),
      sampler_(std::move(deck), buckets, options.sampler,
               {.max = [this](std::span<int64_t> values) { agreement_.max(values); },
                .together = [this](const std::function<void()>& work) { agreement_.together(work); }},
               options.start, options.closed_deals),
      agreed_(options.start.step) {}

std::future<Feed::Loaded> Feed::load(const LanePlan& lane, RandomKey epoch) {
  Collation how = training_collation(options_.device, buckets_, lane.bucket, epoch);
  how.cache = options_.cache;
  how.closing = agreed_ >= options_.last_step - options_.closing_steps;
  // The job does not capture `this`, because the thread pool may run it after the loader is destroyed.
  return workers_.submit(
      [&task = task_, &data = data_, &kind = *options_.kind, positions = lane.samples, how] {
        const Stopwatch begun;
        const Samples samples(data, positions);
        Loaded loaded(make_batch(task, samples, how), {.begun = begun, .thread = Workers::this_thread()});
        loaded.second.load = count_tokens(samples, kind, how);
        loaded.second.load.seconds = begun.seconds();
        return loaded;
      });
}

StepInput Feed::next() {
  for (; std::ssize(pending_) <= options_.ahead && agreed_ < options_.last_step; ++agreed_) {
    Pending& pending = pending_.emplace_back(Pending{.plan = sampler_.next()});
    const RandomKey epoch = augmentation_key(options_.sampler.seed, pending.plan.position.epoch);
    for (const LanePlan& lane : pending.plan.lanes) pending.batches.push_back(load(lane, epoch));
  }
  StepInput step{.plan = std::move(pending_.front().plan)};
  step.failure = attempt([&] {
    for (std::future<Loaded>& future : pending_.front().batches) {
      auto [batch, loading] = future.get();
      step.batches.push_back(std::move(batch));
      step.loadings.push_back(loading);
      agreement_.activity().pulse();
    }
  });
  pending_.pop_front();
  return step;
}

}  // namespace dtrain
