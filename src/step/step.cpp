#include "dtrain/step/step.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/device/autocast.hpp"
#include "dtrain/ops/reductions.hpp"
#include "step/model_probe.hpp"

namespace dtrain::step {
namespace {

/// The layout of a lane's slot. After the task's scalars come the changes to the model's counters.
enum Slot : uint8_t { kSquare, kLoss, kCount, kSamples, kScalars };
/// The layout of `Step::outputs` after its copy of the slots.
enum Output : uint8_t { kGradNorm, kApplied, kOverflowed, kLossScale, kOutputs };

/// Concatenates scalars or tensors, as floats, into `flat` from `offset` on.
void write_at(const at::Tensor& flat, int64_t offset, std::vector<at::Tensor> values) {
  int64_t size = 0;
  for (at::Tensor& value : values) {
    value = value.detach().to(at::kFloat).flatten();
    size += value.numel();
  }
  at::Tensor destination = flat.narrow(0, offset, size);
  at::cat_out(destination, values);
}

}  // namespace

Step::Step(Task& task, const StepOptions& options, const device::Device& device, ForwardListener forward,
           BackwardListener backward)
    : task_(task),
      device_(device),
      dropout_(options.dropout),
      model_(task.model(), options.frozen, options.optim, options.distribution, device.torch),
      ema_(options.ema_decay == 0 ? std::optional<optim::Ema>()
                                  : optim::Ema(options.ema_decay, model_.weights(), model_.statistics())),
      optimizer_(optim::make_optimizer({.config = options.optim,
                                        .weights = model_.weights(),
                                        .average = ema_ ? ema_->weight_average() : ops::MovingAverage(),
                                        .outer_weights = options.outer_weights})),
      buffer_(options.lanes, kScalars + task.most_scalars() + model_.counts_size(), model_.statistics(),
              model_.weights()),
      gate_(model_.weights(), options.announces_reads, std::move(forward)),
      hooks_(model_.weights(), model_.slices(), std::move(backward)),
      lane_report_(at::zeros({buffer_.slots.size(1)}, buffer_.all.options())),
      outputs_(at::zeros({buffer_.slots.numel() + kOutputs}, buffer_.all.options())) {
  if (device.precision == "fp16") stateful_.push_back(&loss_scale_.emplace(options.batch, device.torch));
  if (ema_) stateful_.push_back(&*ema_);
  // Each `grad` is a view of the reduce buffer. Backward adds to it, so lanes accumulate there, and a
  // parameter that a lane does not use keeps the other lanes' gradient.
  const NamedTensors views = model_.weights().views_of(buffer_.gradients);
  for (size_t i = 0; i < views.size(); ++i) {
    model_.weights().tensors()[i].second.mutable_grad() = views[i].second;
  }
}

void Step::forward_backward(const Batch& batch, const LaneScalars& scalars) {
  const Loss loss = backpropagate(batch, scalars);
  std::vector<at::Tensor> report = {loss.sum, loss.count.defined() ? loss.count : scalars.count(),
                                    scalars.samples()};
  report.insert(report.end(), loss.scalars.begin(), loss.scalars.end());
  if (std::ssize(loss.scalars) < task_.most_scalars()) lane_report_.zero_();
  write_at(lane_report_, kLoss, report);
  model_.end_lane(buffer_.statistics_change, scalars.samples(),
                  lane_report_.slice(0, kScalars + task_.most_scalars()));
}

Loss Step::backpropagate(const Batch& batch, const LaneScalars& scalars) {
  model_.begin_lane();
  try {
    Loss loss;
    gate_.run([&] {
      const device::Autocast autocast(device_);
      Dropout dropout(dropout_, scalars.dropout_key());
      loss = task_.loss(batch, dropout);
    });
    if (use_varies_) mark_used_parameters(loss.sum, model_.weights().tensors(), used_);
    hooks_.backward(loss.sum, loss_scale_ ? loss_scale_->value() : at::Tensor());
    return loss;
  } catch (const std::exception&) {
    // Restore the buffers, because the lane may be run again on other kernels or without graphs.
    catch_exception([&] { model_.restore_buffers(); });
    throw;
  }
}

void Step::apply(const UpdateScalars& scalars) {
  const at::Tensor totals = buffer_.slots.size(0) == 1 ? buffer_.slots[0] : buffer_.slots.sum(0);
  const bool has_statistics = model_.statistics().size() > 0;
  // PyTorch's optimizers skip a parameter with no gradient, so its update is undone below.
  std::vector<std::pair<at::Tensor, at::Tensor>> kept;
  for (size_t i = 0; i < used_.size(); ++i) {
    if (used_[i] != 0) continue;
    for (const at::Tensor& tensor : updated_[i]) kept.emplace_back(tensor, tensor.clone());
  }
  const ops::UpdateOutcome outcome = optimizer_->update(
      {.gradient_sum = buffer_.gradients,
       .count = totals[kCount],
       .lr = scalars.lr(),
       // BatchNorm's variance can overflow while the loss does not.
       .must_be_finite = has_statistics ? totals[kLoss] + buffer_.statistics_change.sum() : totals[kLoss],
       .loss_scale = loss_scale_ ? loss_scale_->value() : at::Tensor()});
  for (const auto& [tensor, before] : kept) tensor.copy_(before);
  model_.end_step(buffer_.statistics_change, buffer_.slots.select(1, kSamples),
                  buffer_.slots.slice(1, kScalars + task_.most_scalars()), outcome.applied);
  if (ema_) ema_->update_statistics(outcome.applied);

  std::vector<at::Tensor> values = {buffer_.slots, outcome.grad_norm, outcome.applied};
  if (loss_scale_) {
    const at::Tensor used = loss_scale_->value().clone();
    values.insert(values.end(), {loss_scale_->update(totals[kLoss], outcome.applied), used});
  }
  write_at(outputs_, 0, values);
  buffer_.head.zero_();
}

void Step::store_report(int64_t lane) const {
  buffer_.slots[lane].slice(0, kLoss).copy_(lane_report_.slice(0, kLoss));
}

void Step::add_noise_sample(int64_t lane, const at::Tensor& gradient) const {
  ops::add_squares(gradient, buffer_.slots[lane][kSquare]);
}

StepMetrics Step::decode_outputs(std::span<const float> values) const {
  const std::span<const float> last = values.last(kOutputs);
  StepMetrics metrics{.scalars = std::vector<double>(task_.most_scalars()),
                      .grad_norm = last[kGradNorm],
                      .applied = last[kApplied] != 0,
                      .overflowed = last[kOverflowed] != 0,
                      .loss_scale = loss_scale_ ? last[kLossScale] : 1};
  for (int64_t lane = 0; lane < buffer_.slots.size(0); ++lane) {
    const std::span<const float> slot = values.subspan(lane * buffer_.slots.size(1));
    for (size_t i = 0; i < metrics.scalars.size(); ++i) metrics.scalars[i] += slot[kScalars + i];
    metrics.loss_sum += slot[kLoss];
    metrics.count += slot[kCount];
    metrics.samples += std::llround(slot[kSamples]);
    if (!std::isfinite(slot[kLoss])) metrics.bad_lanes.push_back(lane);
    if (slot[kCount] == 0) continue;
    ++metrics.counting_lanes;
    metrics.lane_squares += slot[kSquare] / slot[kCount] / (metrics.loss_scale * metrics.loss_scale);
  }
  return metrics;
}

void Step::probe_model(std::span<const Batch> batches, const LaneScalars& scalars,
                       std::optional<std::set<std::string>>& summed) {
  const NamedTensors& parameters = model_.weights().tensors();
  used_.resize(parameters.size());
  // A model that can be captured in a graph does the same work in every step.
  use_varies_ = task_.capture_obstacle().has_value();
  model_.begin_dry_run();
  model_.begin_lane();
  const BufferUse use = probe_buffers(model_, batches, [&](const Batch& batch) {
    const device::Autocast autocast(device_);
    device::seed_torch(device_.torch, RandomKey());
    Dropout dropout(dropout_, scalars.dropout_key());
    mark_used_parameters(task_.loss(batch, dropout).sum, parameters, used_);
  });
  model_.end_dry_run();
  if (!use.extremes.empty() && buffer_.slots.size(0) > 1) {
    throw InputError(
        "the model's buffer {} keeps a maximum or a minimum, but the changes that several lanes make to a "
        "buffer can only be averaged or summed. Make it a moving average, or train on one lane.",
        join_abbreviated(use.extremes));
  }
  if (!use.sums_beside_means.empty() && buffer_.slots.size(0) > 1) {
    throw InputError(
        "the model's buffer {} keeps a sum beside a running mean and its count, which several lanes cannot "
        "keep in step. Keep that mean as a total divided by the count, or train on one lane.",
        join_abbreviated(use.sums_beside_means));
  }
  if (!summed) summed = use.summed;
  model_.sum_lanes_in(*summed);

  std::multimap<std::string, device::StateTensor> by_name;
  for (const device::StateTensor& state : state_dict()) {
    if (state.whole.is_floating_point()) by_name.emplace(state.path.substr(state.path.rfind('/') + 1), state);
  }
  for (const auto& [name, parameter] : parameters) {
    std::vector<at::Tensor>& updated = updated_.emplace_back();
    for (auto [entry, end] = by_name.equal_range(name); entry != end; ++entry) {
      if (entry->second.whole.sizes() != parameter.sizes()) continue;
      std::ranges::move(entry->second.local(), std::back_inserter(updated));
    }
  }
}

void Step::dry_run(const Batch& batch, const LaneScalars& scalars) {
  model_.begin_dry_run();
  backpropagate(batch, scalars);
  model_.end_dry_run();
}

void Step::dry_run_updates(const std::function<void()>& work) {
  const optim::Arena& weights = model_.weights();
  const at::Tensor before = weights.share().own_copy(weights.flat());
  model_.save_buffers();
  const std::exception_ptr failure = catch_exception(work);
  weights.share().for_each_piece(weights.flat(), before,
                                 [](const auto& live, const auto& own) { live.copy_(own); });
  model_.restore_buffers();
  optimizer_->restart();
  restart_average();
  if (loss_scale_) loss_scale_->restart();
  if (failure) std::rethrow_exception(failure);
}

void Step::with_weights(bool averaged, const std::function<void()>& work) {
  model_.save_buffers();
  if (averaged && ema_) {
    ema_->with_averages(buffer_.gradients, work);
  } else {
    work();
  }
  model_.restore_buffers();
}

void Step::with_precision(const std::string& precision, const std::function<void()>& work) {
  const std::string own = std::exchange(device_.precision, precision);
  const std::exception_ptr failure = catch_exception(work);
  device_.precision = own;
  if (failure) std::rethrow_exception(failure);
}

void Step::restart_average() {
  if (ema_) ema_->restart();
}

device::StateDict Step::state_dict() const {
  device::StateDict tensors;
  for (const device::Stateful* part : stateful_) append(tensors, part->state_dict());
  return tensors;
}

void Step::load_state_dict(const device::SavedState& saved) {
  for (device::Stateful* part : stateful_) part->load_state_dict(saved);
  const optim::Arena& weights = model_.weights();
  weights.share().gather(weights.flat(), {.end = weights.size()});
}

}  // namespace dtrain::step
