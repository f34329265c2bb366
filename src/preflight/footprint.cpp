#include "dtrain/preflight/footprint.hpp"

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>

#include <cmath>
#include <mutex>

#include "dtrain/device/autocast.hpp"
#include "dtrain/ops/gradients.hpp"
#include "dtrain/ops/trial_scale.hpp"
#include "dtrain/run/lengths.hpp"
#include "dtrain/step/model_state.hpp"

namespace dtrain::preflight {
namespace {

/// Counts the bytes of the CPU tensors that are allocated after its first use. It is never destroyed.
class CountingAllocator final : public c10::Allocator {
 public:
  static CountingAllocator& get() {
    static auto* const allocator = new CountingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = inner_->raw_allocate(bytes);
    const std::scoped_lock lock(mutex_);
    sizes_[block] = static_cast<double>(bytes);
    live_ += static_cast<double>(bytes);
    peak_ = std::max(peak_, live_);
    return {block, block, release, c10::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  [[nodiscard]] double live() const { return live_; }
  /// Returns the most bytes that were live at once since the last call.
  double take_peak() { return std::exchange(peak_, live_); }

 private:
  CountingAllocator() { c10::SetCPUAllocator(this, /*priority=*/2); }

  static void release(void* block) {
    CountingAllocator& self = get();
    const std::scoped_lock lock(self.mutex_);
    if (const auto entry = self.sizes_.extract(block)) self.live_ -= entry.mapped();
    self.inner_->raw_deallocate(block);
  }

  c10::Allocator* inner_ = c10::GetCPUAllocator();
  std::mutex mutex_;
  std::map<void*, double> sizes_;
  double live_ = 0;
  double peak_ = 0;
};

/// The bytes that a pass keeps for backward, and the most that it needs beside those.
struct PassBytes {
  double saved = 0;
  double working = 0;
};

PassBytes measure_pass(Task& task, const Batch& batch, double dropout_rate, const device::Device& cpu) {
  CountingAllocator& allocator = CountingAllocator::get();
  const double before = allocator.live();
  allocator.take_peak();
  const Loss loss = [&] {
    const device::Autocast autocast(cpu);
    Dropout dropout(dropout_rate, at::zeros({}, at::kLong));
    return task.loss(batch, dropout);
  }();
  const double saved = allocator.live() - before;
  const ops::InPlaceGradients in_place;
  loss.sum.backward();
  return {.saved = saved, .working = allocator.take_peak() - before - saved};
}

optim::WeightCounts count_weights(const NamedTensors& trained, std::span<const at::Tensor> outer) {
  optim::WeightCounts counts;
  for (const auto& named : trained) {
    const at::Tensor& weight = named.second;
    counts.all += weight.numel();
    if (!is_matrix(weight) ||
        std::ranges::any_of(outer, [&](const at::Tensor& one) { return one.is_same(weight); })) {
      continue;
    }
    counts.in_hidden_matrices += weight.numel();
    counts.largest_hidden_matrix = std::max(counts.largest_hidden_matrix, weight.numel());
  }
  return counts;
}

/// Points all gradients at one buffer, since only the passes' memory matters, and not their results.
void share_one_gradient(const NamedTensors& trained) {
  int64_t largest = 0;
  for (const auto& [name, weight] : trained) largest = std::max(largest, weight.numel());
  const at::Tensor buffer = at::zeros({largest});
  for (const auto& [name, weight] : trained) {
    weight.mutable_grad() = buffer.as_strided(weight.sizes(), weight.strides());
  }
}

int64_t last_bucket(const run::DatasetInfo& train, const run::Plan& plan) {
  return plan.buckets.bucket_of(train.histogram.rbegin()->first);
}

}  // namespace

double largest_batch(const run::DatasetInfo& train, const run::Plan& plan) {
  const std::vector<int64_t> sizes = run::largest_batch_sizes(train, plan);
  const std::vector<int64_t>& edges = plan.buckets.edges();
  double most = 0;
  for (size_t b = 0; b < sizes.size(); ++b) {
    const double share = static_cast<double>(edges[b]) / static_cast<double>(edges[last_bucket(train, plan)]);
    most = std::max(most, static_cast<double>(sizes[b]) * (train.kind.by_shape ? 1 : share));
  }
  return most;
}

ModelFootprint measure_footprint(const run::RunModel& model, const ModelConfig& config,
                                 const run::DatasetInfo& train, const run::Plan& plan,
                                 const device::Device& cpu) {
  Task& task = *model.task;
  const NamedTensors trained = step::ModelState::trained_parameters(task.model(), config.freeze);
  ModelFootprint footprint{.weights = count_weights(trained, model.outer_weights)};
  int64_t bytes = 0;
  for (const auto& [name, tensor] : distinct(state_of(task.model()))) {
    bytes += static_cast<int64_t>(tensor.nbytes());
  }
  footprint.other_bytes = bytes - (4 * footprint.weights.all);
  footprint.file_bytes = model.spec.script ? std::ssize(*model.spec.script) : 0;
  share_one_gradient(trained);

  mpi::RankStatus status("");
  const int64_t bucket = last_bucket(train, plan);
  const std::vector<int64_t> longest =
      run::longest_samples(train, plan, bucket, mpi::Group::single_process(status));
  const auto pass_over = [&](int64_t samples) {
    const std::vector<int64_t> positions = run::filled_with(longest, samples);
    const Collation how{.trial_frame = run::largest_frame(task, train, plan, bucket), .is_trial = true};
    const ops::TrialScale scale(largest_batch(train, plan) / static_cast<double>(samples));
    return measure_pass(task, task.collate(Samples(*train.data, positions), how), config.sizes().dropout,
                        cpu);
  };
  // Larger batches give a truer line, but a large model's would take minutes here.
  constexpr int64_t kLargeModelBytes = 400'000'000;
  const int64_t more =
      std::clamp<int64_t>(std::llround(largest_batch(train, plan)), 1, bytes < kLargeModelBytes ? 8 : 2);
  const int64_t fewer = more / 2;
  const PassBytes large = pass_over(more);
  const PassBytes small = fewer == 0 ? PassBytes() : pass_over(fewer);
  const auto between = static_cast<double>(more - fewer);
  footprint.sample_bytes =
      (std::max(large.saved - small.saved, 0.0) + std::max(large.working - small.working, 0.0)) / between;
  footprint.pass_bytes =
      std::max(large.saved + large.working - (static_cast<double>(more) * footprint.sample_bytes), 0.0);
  return footprint;
}

}  // namespace dtrain::preflight
