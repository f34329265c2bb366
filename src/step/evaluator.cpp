#include "dtrain/step/evaluator.hpp"

#include "dtrain/device/autocast.hpp"
#include "dtrain/device/cudnn_benchmark.hpp"
#include "dtrain/sampling/buckets.hpp"

namespace dtrain::step {
namespace {

/// Acts as `model.eval()` and `torch.no_grad()` for as long as it lives.
class EvalModeGuard {
 public:
  explicit EvalModeGuard(torch::nn::Module& model) : model_(model), was_training_(model.is_training()) {
    model.eval();
  }
  EvalModeGuard(const EvalModeGuard&) = delete;
  EvalModeGuard& operator=(const EvalModeGuard&) = delete;
  ~EvalModeGuard() { model_.train(was_training_); }

 private:
  at::NoGradGuard no_grad_;
  /// cuDNN's benchmark is off, because validation batches may have many shapes even where training has one.
  device::CudnnBenchmarkGuard no_cudnn_benchmark_{/*wanted=*/false};
  torch::nn::Module& model_;
  bool was_training_;
};

/// Picks `count` of `total` samples at random, and sorts them. The choice does not depend on the run's seed.
std::vector<int64_t> subset(int64_t count, int64_t total) {
  std::vector<int64_t> positions(total);
  std::iota(positions.begin(), positions.end(), 0);
  if (count == total) return positions;
  RandomGenerator(RandomKey().with("subset")).shuffle(std::span(positions));
  positions.resize(count);
  std::ranges::sort(positions);
  return positions;
}

/// Returns the lengths of the samples at `positions`. Each rank reads those in its share of the shards.
std::vector<int64_t> lengths_at(std::span<const int64_t> positions, const Dataset& data, const TaskKind& kind,
                                const mpi::Group& group) {
  std::vector<int64_t> lengths(positions.size(), kind.has_lengths() ? 0 : 1);
  if (!kind.has_lengths()) return lengths;
  group.run_on_all([&] {
    const Range shards = split_range(data.shards(), group.rank(), group.size());
    if (shards.size() == 0) return;
    const Range mine{.begin = data.positions(shards.begin).begin, .end = data.positions(shards.end - 1).end};
    for (size_t i = 0; i < positions.size(); ++i) {
      if (positions[i] < mine.begin || positions[i] >= mine.end) continue;
      const Sample sample = data.at(positions[i]);
      lengths[i] = kind.length(*sample.shard, sample.index);
      group.rank_status().report_progress();
    }
  });
  group.all_reduce_sum(lengths);
  return lengths;
}

/// Cuts sorted positions into sections, within which batches are formed. A rank then needs only the shards of
/// a few sections, and not all. The cuts depend on the data alone.
std::vector<Range> sections_of(std::span<const int64_t> positions, const Dataset& data) {
  constexpr int64_t kShards = 16;
  constexpr int64_t kLeastSamples = 256;
  std::vector<Range> sections = {{}};
  for (int64_t shard = kShards; shard < data.shards(); shard += kShards) {
    const int64_t cut = std::ranges::lower_bound(positions, data.positions(shard).begin) - positions.begin();
    if (std::min(cut - sections.back().begin, std::ssize(positions) - cut) < kLeastSamples) continue;
    sections.back().end = cut;
    sections.push_back({.begin = cut});
  }
  sections.back().end = std::ssize(positions);
  return sections;
}

/// Each rank has a consecutive share of all `total` batches. Returns which of a section's `batches` are those
/// of `rank`: the ranks whose shares meet there take turns, so that each has both long and short ones.
std::vector<int64_t> own_batches(Range batches, int64_t total, int rank, int ranks) {
  // Rounding up gives rank 0 a batch, from which it learns the names of a user's own metrics.
  const auto count_of = [&](int one) {
    return Range{.begin = ceil_div(total * one, ranks), .end = ceil_div(total * (one + 1), ranks)}
        .within(batches)
        .size();
  };
  if (count_of(rank) == 0) return {};
  std::vector<std::pair<double, int>> turns;
  for (int other = 0; other < ranks; ++other) {
    const int64_t count = count_of(other);
    for (int64_t i = 0; i < count; ++i) {
      turns.emplace_back((static_cast<double>(i) + 0.5) / static_cast<double>(count), other);
    }
  }
  std::ranges::sort(turns);
  std::vector<int64_t> numbers;
  for (int64_t i = 0; i < batches.size(); ++i) {
    if (turns[i].second == rank) numbers.push_back(batches.begin + i);
  }
  return numbers;
}

/// Returns on rank 0 the concatenation of all ranks' notes, which come from `Task::take_notes`.
std::string gather_notes(const std::string& own, const mpi::Group& group) {
  std::string all;
  const bool has_any = group.first_rank_where(!own.empty()).has_value();
  for (int from = 0; has_any && from < group.size(); ++from) all += group.send_to_root(own, from);
  return all;
}

Sums evaluate_with_results(Task& task, Batch batch, std::span<const int64_t> positions,
                           const Evaluator::ResultCallback& on_result) {
  std::vector<Json> results;
  batch.results = &results;
  Sums sums = task.evaluate(batch);
  if (results.size() != positions.size()) {
    throw InputError(
        "this task scores a dataset only as a whole, so eval has no rows for --out. Leave it out, or write "
        "each sample's output with dtrain predict --out.");
  }
  for (size_t i = 0; i < results.size(); ++i) on_result(positions[i], std::move(results[i]));
  return sums;
}

}  // namespace

Evaluator::Evaluator(const Dataset& data, const EvaluatorOptions& options, const device::Device& device,
                     const mpi::Group& group, EvaluationScope scope)
    : data_(data),
      group_(group),
      device_(device),
      runner_(device, options.batch),
      prefetch_(options.prefetch),
      loader_threads_(options.workers),
      loss_only_(scope.loss_only),
      samples_(std::min(scope.samples.value_or(data.size()), data.size())) {
  std::vector<int64_t> positions;
  group.run_on_all([&] { positions = subset(samples_, data.size()); });
  const std::vector<int64_t> lengths = lengths_at(positions, data, options.kind, group);
  group.run_on_all([&] {
    std::vector<std::vector<int64_t>> all;
    std::vector<Range> of_sections;
    for (const Range section : sections_of(positions, data)) {
      const int64_t first = std::ssize(all);
      const auto own_lengths = std::span(lengths).subspan(section.begin, section.size());
      for (std::vector<int64_t>& batch : sampling::batches_by_length(own_lengths, options.batch)) {
        for (int64_t& sample : batch) sample = positions[section.begin + sample];
        all.push_back(std::move(batch));
      }
      of_sections.push_back({.begin = first, .end = std::ssize(all)});
    }
    batches_ = std::ssize(all);
    for (const Range batches : of_sections) {
      for (const int64_t number : own_batches(batches, batches_, group.rank(), group.size())) {
        local_numbers_.push_back(number);
        local_batches_.push_back(std::move(all[number]));
      }
    }
  });
}

std::future<Batch> Evaluator::load(const Task& task, const std::vector<int64_t>& positions,
                                   loader::ThreadPool& workers) const {
  const Collation how{.scored = !loss_only_,
                      .gpu = device_.is_gpu() ? std::optional(device_.torch) : std::nullopt};
  return workers.submit(
      [&task, &data = data_, positions, how] { return make_batch(task, Samples(data, positions), how); });
}

std::optional<Json> Evaluator::run(Task& task, loader::ThreadPool& workers, int64_t step,
                                   const std::function<bool()>& wants_to_stop,
                                   const ResultCallback& on_result) {
  group_.rank_status().enter_phase("validation");
  const Stopwatch watch;
  const EvalModeGuard eval_mode(task.model());
  const device::Autocast autocast(device_);
  const size_t width = task.most_sums();
  std::vector<double> by_batch(batches_ * width);
  std::deque<std::future<Batch>> loading;
  int64_t requested = 0;
  // Discard the notes left by a timing estimate, or by a validation that was interrupted.
  task.take_notes();
  notes_ = std::string();
  const bool completed = group_.run_until_stopped(wants_to_stop, std::ssize(local_batches_), [&](int64_t i) {
    while (requested < std::min(i + prefetch_ + 1, std::ssize(local_batches_))) {
      loading.push_back(load(task, local_batches_[requested++], workers));
    }
    runner_.run(loading.front().get(), [&](const Batch& batch) {
      const int64_t number = local_numbers_[i];
      // Each batch has a fixed seed, in case the model draws random numbers even in evaluation.
      device::seed_torch(device_.torch, RandomKey().with("validation").with(number));
      const Sums sums =
          on_result ? evaluate_with_results(task, batch, local_batches_[i], on_result) : task.evaluate(batch);
      if (sums.size() > width) {
        throw Error("the task gave {} sums, but its most_sums is {}.", sums.size(), width);
      }
      std::ranges::copy(sums, &by_batch[number * width]);
    });
    loading.pop_front();
  });
  if (!completed) return std::nullopt;
  group_.all_reduce_sum(by_batch);

  Sums total(width);
  for (size_t i = 0; i < by_batch.size(); ++i) total.at(i % width) += by_batch[i];
  Json event = {{"event", "valid"}, {"step", step}, {"count", samples_}};
  // Rank 0 computes the metrics, since a rank with no batch does not know their names. CBOR preserves a NaN.
  std::string packed;
  notes_ = gather_notes(task.take_notes(), group_);
  group_.run_on_root([&] {
    Json all = task.metrics(total, samples_);
    all.update(task.metrics_of_notes(notes_));
    Json::to_cbor(all, packed);
  });
  const Json metrics = Json::from_cbor(group_.broadcast(packed));
  event.update(loss_only_ ? Json{{"loss", metrics["loss"]}} : metrics);
  event["seconds"] = watch.seconds();
  return event;
}

Json Evaluator::take_class_results(const Task& task) { return task.class_results(std::exchange(notes_, {})); }

double Evaluator::estimate_seconds(Task& task, loader::ThreadPool& workers) {
  constexpr int64_t kMaxTimed = 4;
  group_.rank_status().enter_phase("validation");
  const EvalModeGuard eval_mode(task.model());
  const device::Autocast autocast(device_);
  const int64_t timed = std::min(ceil_div(std::ssize(local_batches_), kMaxTimed), kMaxTimed);
  const auto seconds_of = [&](const std::vector<int64_t>& positions) {
    Stopwatch watch;
    const Batch loaded = load(task, positions, workers).get();
    const double loading = watch.lap() / static_cast<double>(loader_threads_);
    runner_.run(loaded, [&](const Batch& batch) { task.evaluate(batch); });
    group_.rank_status().report_progress();
    // Loading overlaps with evaluation, so the slower of the two sets the pace.
    return std::max(loading, watch.seconds());
  };
  double seconds = 0;
  group_.run_on_all([&] {
    // The first batch is not counted: it pays for one-time setup, and queues behind training batches.
    if (timed > 0) seconds_of(local_batches_.front());
    for (int64_t i = 0; i < timed; ++i) {
      // A section's batches are sorted by length, so the middle batch of each equal part stands for that
      // part.
      seconds += seconds_of(local_batches_[((2 * i) + 1) * std::ssize(local_batches_) / (2 * timed)]) *
                 static_cast<double>(local_batches_.size()) / static_cast<double>(timed);
    }
  });
  return static_cast<double>(group_.all_reduce_max(std::llround(seconds * 1e6))) / 1e6;
}

}  // namespace dtrain::step
