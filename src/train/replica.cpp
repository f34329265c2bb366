#include "dtrain/train/replica.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/checkpoint/checkpoint.hpp"

namespace dtrain {
namespace {

/// What each lane reports in its slot.
enum Slot : uint8_t { kLoss, kCount, kSamples, kSquare, kSlotSize };

NamedTensors float_buffers(const torch::nn::Module& model) {
  NamedTensors buffers = model.named_buffers().pairs();
  std::erase_if(buffers, [](const auto& buffer) { return !buffer.second.is_floating_point(); });
  return buffers;
}

}  // namespace

Replica::Replica(Task& task, const Config& config, c10::Device device, const Group& group, Progress& progress)
    : task_(task),
      group_(group),
      device_(device),
      dropout_key_(RandomKey(config.run.seed).with("dropout")),
      dropout_rate_(config.model.sizes().dropout),
      weights_(task.model().named_parameters().pairs(), device),
      statistics_(float_buffers(task.model()), device),
      statistics_before_(at::empty_like(statistics_.flat())),
      optimizer_name_(config.optim.name),
      optimizer_(config.optim, weights_) {
  const int64_t lanes = config.batch.lanes.value_or(1);
  const int64_t summed = weights_.size() + statistics_.size();
  payload_ = at::zeros({summed + (lanes * kSlotSize)}, weights_.flat().options());
  gradients_ = payload_.slice(0, 0, weights_.size());
  statistics_change_ = payload_.slice(0, weights_.size(), summed);
  slots_ = payload_.slice(0, summed).view({lanes, kSlotSize});
  sum_ = config.run.device.reproducible ? make_exact_sum(payload_, summed, lanes, progress.fixed_point_bits)
                                        : make_float_sum(payload_);

  // Backward adds to a gradient that is there already. So lanes add up in the arena, and a parameter that
  // a lane leaves unused gets nothing from it.
  const NamedTensors views = weights_.views_of(gradients_);
  std::vector<at::Tensor> parameters = task.model().parameters();
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i].mutable_grad() = views[i].second;

  for (const auto& buffer : task.model().named_buffers()) {
    if (!buffer.key().ends_with("num_batches_tracked")) continue;
    buffer.value().set_data(buffer.value().to(device));
    step_counters_.push_back(buffer.value());
  }
  // A step that takes k times the data counts as k steps (Busbridge et al. 2023).
  if (config.optim.ema > 0) {
    ema_.emplace(std::pow(config.optim.ema, config.scaling().k),
                 std::vector<const Arena*>{&weights_, &statistics_});
  }
}

void Replica::connect() {
  // The same seed may give other bits on another kind of CPU.
  const at::Tensor host = weights_.flat().cpu();
  group_.broadcast(std::span(static_cast<std::byte*>(host.data_ptr()), host.nbytes()));
  weights_.flat().copy_(host);
  if (ema_) ema_->restart();
  communicator_ = make_communicator(device_, group_);
}

void Replica::run_lanes(const Step& step, bool measure_noise, PhaseClock& clock) {
  // Queuing work behind a sum that a dead rank will never join could block, and look stuck.
  communicator_->finish();
  clock.charge(Phase::reduce);
  present_ = {.plan = step.plan, .measured = measure_noise};
  statistics_before_.copy_(statistics_.flat());
  for (bool done = false; !done; done = sum_->fits(group_)) {
    group_.together([&] {
      if (step.failure) std::rethrow_exception(step.failure);
      sum_->begin_step();
      for (size_t i = 0; i < step.batches.size(); ++i) {
        if (step.batches[i].samples > 0) {
          run_lane(step.batches[i].to(device_), step.plan.position.step, step.plan.lanes[i].lane);
        }
      }
      clock.charge(Phase::compute);
    });
  }
  clock.charge(Phase::wait);
}

void Replica::run_lane(const Batch& batch, int64_t step, int64_t lane) {
  Dropout dropout(dropout_rate_, dropout_key_.with(step).with(lane));
  // Lanes add up in one place, so one's own gradient is the difference that it makes there.
  const bool is_first = lane == present_.plan.lanes.front().lane;
  const at::Tensor before = present_.measured && !is_first ? gradients_.clone() : at::Tensor();
  const at::Tensor loss = task_.loss(batch, dropout);
  loss.backward();

  const at::Tensor slot = slots_[lane];
  if (present_.measured) {
    const at::Tensor own = is_first ? gradients_ : before.sub_(gradients_);
    slot[kSquare].copy_(at::dot(own, own));
  }
  slot[kLoss].copy_(loss.detach());
  slot[kCount].fill_(batch.count);
  slot[kSamples].fill_(batch.samples);
  if (statistics_.size() > 0) {
    statistics_change_.add_(statistics_.flat() - statistics_before_, batch.samples);
    statistics_.flat().copy_(statistics_before_);
  }
  sum_->end_lane();
  group_.activity().pulse();
}

void Replica::rehearse(const Batch& batch) {
  statistics_before_.copy_(statistics_.flat());
  Dropout dropout(dropout_rate_, dropout_key_);
  task_.loss(batch.to(device_), dropout).backward();
  statistics_.flat().copy_(statistics_before_);
}

void Replica::reduce() { sum_->reduce(*communicator_); }

void Replica::update(double lr) {
  const at::Tensor totals = slots_.sum(0);
  // A variance can overflow while the loss does not.
  const at::Tensor must_be_finite = totals[kLoss] + statistics_change_.sum();
  const Optimizer::Outcome outcome =
      optimizer_.update(gradients_, totals[kCount].clone(), must_be_finite, lr);
  if (statistics_.size() > 0) {
    statistics_.flat().add_(at::where(outcome.applied, statistics_change_ / totals[kSamples], 0));
  }
  for (const at::Tensor& counter : step_counters_) counter.add_(outcome.applied);
  if (ema_) ema_->update(outcome.applied);
  present_.figures =
      at::cat({slots_.flatten(), outcome.grad_norm.view(1), outcome.applied.to(at::kFloat).view(1)});
  unread_.push_back(std::exchange(present_, {}));
}

std::vector<StepResult> Replica::take_results() {
  communicator_->finish();
  if (unread_.empty()) return {};
  std::vector<at::Tensor> figures;
  figures.reserve(unread_.size());
  for (const Unread& step : unread_) figures.push_back(step.figures);
  const at::Tensor rows = at::stack(figures).cpu();
  const float* value = rows.const_data_ptr<float>();
  std::vector<StepResult> results;
  for (Unread& step : std::exchange(unread_, {})) {
    StepResult& result = results.emplace_back(StepResult{.plan = std::move(step.plan)});
    for (int64_t lane = 0; lane < slots_.size(0); ++lane, value += kSlotSize) {
      result.loss_sum += value[kLoss];
      result.count += value[kCount];
      result.samples += std::llround(value[kSamples]);
      if (!std::isfinite(value[kLoss])) result.bad_lanes.push_back(lane);
      if (!step.measured || value[kCount] == 0) continue;
      ++result.measured_lanes;
      result.lane_squares += value[kSquare] / value[kCount];
    }
    result.grad_norm = *value++;
    result.applied = *value++ != 0;
  }
  return results;
}

void Replica::with_weights(bool averaged, const std::function<void()>& work) const {
  averaged&& ema_ ? ema_->lend(work) : work();
}

int64_t Replica::checksum() const {
  communicator_->finish();
  // A sum of bit patterns: it takes one pass on any device, and no change to one value escapes it.
  return (weights_.flat().view(at::kLong).sum() + statistics_.flat().view(at::kLong).sum()).item<int64_t>();
}

NamedTensors Replica::state() const { return state(/*optimizer=*/true, /*ema=*/true); }

NamedTensors Replica::state(bool optimizer, bool ema) const {
  NamedTensors tensors = in_group("model", state_of(task_.model()));
  if (optimizer) append(tensors, in_group("optimizer", optimizer_.state()));
  if (ema && ema_) {
    append(tensors, in_group("ema", ema_->averages()));
    tensors.emplace_back("optimizer/ema_mass", ema_->mass());
  }
  return tensors;
}

void Replica::load(const fs::path& checkpoint, const OptimConfig& saved) {
  load_tensors(checkpoint, state(saved.name == optimizer_name_, saved.ema > 0), group_.activity().pulser());
  if (ema_ && saved.ema == 0) ema_->restart();
}

}  // namespace dtrain
