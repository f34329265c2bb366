#include "dtrain/step/evaluator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "dtrain/core/error.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/device/tuning.hpp"
#include "dtrain/sampling/buckets.hpp"

namespace dtrain {
namespace {

/// Turns gradients off and the model to evaluation, for as long as it lives.
class Evaluating {
 public:
  explicit Evaluating(torch::nn::Module& model) : model_(model), was_training_(model.is_training()) {
    model.eval();
  }
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;
  ~Evaluating() { model_.train(was_training_); }

 private:
  at::NoGradGuard no_grad_;
  /// Its batches may have many shapes even where those of training have one.
  device::ConvolutionTuning untuned_{/*wanted=*/false};
  torch::nn::Module& model_;
  bool was_training_;
};

/// The positions of `count` samples of `total`, in order. They do not depend on the run's seed.
std::vector<int64_t> subset(int64_t count, int64_t total) {
  std::vector<int64_t> positions(total);
  std::iota(positions.begin(), positions.end(), 0);
  if (count == total) return positions;
  Generator(RandomKey().with("subset")).shuffle(std::span(positions));
  positions.resize(count);
  std::ranges::sort(positions);
  return positions;
}

/// Rank 0 gets those of all ranks.
std::string gather_notes(const std::string& own, const Group& group) {
  std::string all;
  const bool has_any = group.first_where(!own.empty()).has_value();
  for (int from = 0; has_any && from < group.size(); ++from) all += group.send_to_root(own, from);
  return all;
}

}  // namespace

Validation::Validation(const Dataset& data, const EvaluatorOptions& options, const device::Device& device,
                       const Group& group, ValidationScope scope)
    : data_(data),
      group_(group),
      device_(device),
      runner_(device, options.batch),
      ahead_(options.prefetch),
      loaders_(options.workers),
      loss_only_(scope.loss_only),
      samples_(std::min(scope.samples.value_or(data.size()), data.size())) {
  group.together([&] {
    const TaskKind& kind = options.kind;
    const std::vector<int64_t> positions = subset(samples_, data.size());
    std::vector<int64_t> lengths(samples_, 1);
    for (int64_t i = 0; kind.has_lengths() && i < samples_; ++i) {
      const Sample sample = data.at(positions[i]);
      lengths[i] = kind.length(*sample.shard, sample.index);
    }
    for (std::vector<int64_t>& batch : batches_by_length(lengths, options.batch)) {
      if (batches_++ % group.size() != group.rank()) continue;
      for (int64_t& sample : batch) sample = positions[sample];
      mine_.push_back(std::move(batch));
    }
  });
}

std::future<Batch> Validation::load(const Task& task, const std::vector<int64_t>& positions,
                                    Workers& workers) const {
  const Collation how{.scored = !loss_only_,
                      .gpu = device_.is_gpu() ? std::optional(device_.torch) : std::nullopt};
  return workers.submit(
      [&task, &data = data_, positions, how] { return make_batch(task, Samples(data, positions), how); });
}

std::optional<Json> Validation::run(Task& task, Workers& workers, int64_t step,
                                    const std::function<bool()>& wants_to_stop) {
  group_.activity().enter("validation");
  const Stopwatch watch;
  const Evaluating evaluating(task.model());
  const device::Autocast autocast(device_);
  const size_t width = task.most_sums();
  std::vector<double> by_batch(batches_ * width);
  std::deque<std::future<Batch>> loading;
  int64_t asked = 0;
  // Those of a trial, or of a validation that was cut short.
  task.take_notes();
  const bool whole = group_.together_until(wants_to_stop, std::ssize(mine_), [&](int64_t i) {
    while (asked < std::min(i + ahead_ + 1, std::ssize(mine_))) {
      loading.push_back(load(task, mine_[asked++], workers));
    }
    runner_.run(loading.front().get(), [&](const Batch& batch) {
      const int64_t number = (i * group_.size()) + group_.rank();
      // For a model that draws random numbers even in evaluation.
      device::seed_torch(device_.torch, RandomKey().with("validation").with(number));
      const Sums sums = task.evaluate(batch);
      if (sums.size() > width) {
        throw Error("the task gave {} sums, but its most_sums is {}.", sums.size(), width);
      }
      std::ranges::copy(sums, &by_batch[number * width]);
    });
    loading.pop_front();
  });
  if (!whole) return std::nullopt;
  group_.sum(by_batch);

  Sums total(width);
  for (size_t i = 0; i < by_batch.size(); ++i) total.at(i % width) += by_batch[i];
  Json event = {{"event", "valid"}, {"step", step}, {"count", samples_}};
  // A rank that had no batch has not seen what a user's model calls its metrics. CBOR keeps a NaN.
  std::string packed;
  const std::string notes = gather_notes(task.take_notes(), group_);
  group_.on_root([&] {
    Json all = task.metrics(total, samples_);
    all.update(task.metrics_of_notes(notes));
    Json::to_cbor(all, packed);
  });
  const Json metrics = Json::from_cbor(group_.broadcast(packed));
  event.update(loss_only_ ? Json{{"loss", metrics["loss"]}} : metrics);
  event["seconds"] = watch.seconds();
  return event;
}

double Validation::foresee_seconds(Task& task, Workers& workers) {
  constexpr int64_t kMostTried = 4;
  group_.activity().enter("validation");
  const Evaluating evaluating(task.model());
  const device::Autocast autocast(device_);
  const int64_t tried = std::min(ceil_div(std::ssize(mine_), kMostTried), kMostTried);
  const auto seconds_of = [&](const std::vector<int64_t>& positions) {
    Stopwatch watch;
    const Batch loaded = load(task, positions, workers).get();
    const double loading = watch.lap() / static_cast<double>(loaders_);
    runner_.run(loaded, [&](const Batch& batch) { task.evaluate(batch); });
    group_.activity().pulse();
    // The two overlap.
    return std::max(loading, watch.seconds());
  };
  double seconds = 0;
  group_.together([&] {
    // The first pays for what is done only once, and waits behind training's batches.
    if (tried > 0) seconds_of(mine_.front());
    for (int64_t i = 0; i < tried; ++i) {
      // The middle one of each part, since they go from short to long.
      seconds += seconds_of(mine_[((2 * i) + 1) * std::ssize(mine_) / (2 * tried)]) *
                 static_cast<double>(mine_.size()) / static_cast<double>(tried);
    }
  });
  return static_cast<double>(group_.max(std::llround(seconds * 1e6))) / 1e6;
}

}  // namespace dtrain
