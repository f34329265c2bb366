#include "train/replica.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/checkpoint/loading.hpp"

namespace dtrain::train {
namespace {

step::StepOptions step_options(const ReplicaOptions& options, comm::Communicator& communicator,
                               const mpi::Group& group) {
  step::StepOptions sliced = options.step;
  const auto start = [&communicator](ops::Peers::Collective collective, const at::Tensor& values) {
    if (collective == ops::Peers::Collective::all_gather) return communicator.start_all_gather(values);
    if (collective == ops::Peers::Collective::reduce_scatter) {
      return communicator.start_reduce_scatter(values);
    }
    communicator.start_all_reduce(values);
  };
  sliced.distribution = {.peers = {.rank = group.rank(),
                                   .size = group.size(),
                                   .start = start,
                                   .wait = [&communicator] { communicator.wait(); }},
                         .is_exact = options.reproducible};
  if (group.size() > 1 && !options.reproducible) {
    sliced.distribution.slice_floats =
        static_cast<int64_t>(std::ceil(options.reduce.slice_mb * 1e6 / sizeof(float)));
  }
  return sliced;
}

}  // namespace

Replica::Replica(Task& task, const ReplicaOptions& options, const device::Device& device,
                 comm::Communicator& communicator, const mpi::Group& group, int64_t& fixed_point_bits)
    : task_(task),
      group_(group),
      communicator_(communicator),
      runner_(device, options.batch),
      dropout_key_(RandomKey(options.seed).with("dropout")),
      is_exact_(options.reproducible),
      step_(task, step_options(options, communicator, group), device,
            {.on_slices_needed =
                 [this](int64_t slices) { gather([&] { communicator_.wait_for_first(slices); }); },
             .on_progress = [this] { gather([&] { communicator_.poll(); }); }},
            {.on_slice = [this](Range slice) { on_slice(slice); },
             .on_progress =
                 [this] {
                   if (lane_.sends) reducer_->poll();
                 }}),
      reducer_(options.reproducible
                   ? step::make_exact_reducer(step_.buffer(), model().weights().share().partition,
                                              fixed_point_bits, communicator, group)
                   : step::make_float_reducer(
                         step_.buffer(), model().slices(), model().weights().share().partition,
                         group.size() > 1 && options.reduce.precision == "bf16", communicator)),
      executor_(step_, communicator, options.reproducible) {
  if (options.sync_norm) sync_norm_.emplace(task.model(), communicator, device.torch);
}

void Replica::broadcast_initial_weights() {
  for (const auto& [name, tensor] : distinct(state_of(task_.model()))) {
    checkpoint::broadcast_tensor(tensor, 0, group_);
  }
  step_.restart_average();
}

void Replica::run_lanes(const StepInput& input, bool measure_noise, telemetry::PhaseClock& clock) {
  current_ = {.plan = input.plan, .measured_noise = measure_noise};
  norm_seconds_ = 0;
  std::ranges::fill(step_.used_parameters(), 0);
  for (bool done = false; !done; done = reducer_->fits()) {
    retry_without_graphs([&] { try_lanes(input, clock); });
  }
  clock.end_phase(telemetry::Phase::wait);
}

void Replica::retry_without_graphs(const std::function<void()>& work) {
  try {
    return work();
  } catch (const mpi::SharedError& error) {
    if (!is_out_of_memory(error) || !group_.first_rank_where(executor_.has_graphs())) throw;
  }
  executor_.end_graphs("the GPU has too little memory for eager work beside the graphs");
  work();
}

void Replica::try_lanes(const StepInput& input, telemetry::PhaseClock& clock) {
  gathering_seconds_ = 0;
  gather([&] { reducer_->begin_step(); });
  if (!std::exchange(buffer_is_clear_, false)) step_.buffer().all.zero_();
  if (sync_norm_) sync_norm_->begin_step();
  const std::exception_ptr failure =
      input.failure ? input.failure : catch_exception([&] { run_local_lanes(input); });
  lane_ = {};
  const double normalising = sync_norm_ ? sync_norm_->end_lane() : 0;
  norm_seconds_ += normalising;
  const double sending = normalising + reducer_->end_lanes();
  // A failed all-reduce throws here, not through `share_failure`, since other ranks may still be inside it.
  communicator_.poll();
  clock.end_phase(telemetry::Phase::compute);
  clock.reassign(sending, telemetry::Phase::compute, telemetry::Phase::reduce);
  try {
    group_.share_failure(failure);
  } catch (const mpi::SharedError&) {
    // MPI cannot shut down while all-reduces are in flight.
    catch_exception([&] { communicator_.wait(); });
    throw;
  }
  if (model().is_sharded() && !device().is_gpu()) record_gathering(clock);
}

// The all-gather's true cost is the least time that any rank spent on it. The rest was waiting for a late
// rank.
void Replica::record_gathering(telemetry::PhaseClock& clock) const {
  const double least =
      static_cast<double>(-group_.all_reduce_max(-std::llround(gathering_seconds_ * 1e9))) / 1e9;
  clock.reassign(least, telemetry::Phase::compute, telemetry::Phase::reduce);
  clock.reassign(std::max(gathering_seconds_ - least, 0.0), telemetry::Phase::compute,
                 telemetry::Phase::wait);
}

void Replica::run_local_lanes(const StepInput& input) {
  const auto lanes =
      std::ranges::count_if(input.batches, [](const Batch& batch) { return batch.samples > 0; });
  int64_t begun = 0;
  for (size_t i = 0; i < input.batches.size(); ++i) {
    const Batch& batch = input.batches[i];
    if (batch.samples == 0) continue;
    ++begun;
    runner_.explain_out_of_memory(
        batch, [&] { run_lane(batch, input.plan.lanes[i].lane, begun == 1, begun == lanes); });
    group_.rank_status().report_progress();
  }
}

void Replica::run_lane(const Batch& batch, int64_t number, bool first, bool last) {
  const at::Tensor& gradients = step_.buffer().gradients;
  // With synchronised BatchNorm, gradients are sent only after all of BatchNorm's all-reduces. Fixed point
  // empties the buffer after each lane. In bf16, the earlier lanes' gradients take half the memory, and the
  // rounding changes a lane's squared norm by a few millionths of theirs.
  lane_ = {
      .number = number,
      .sends = last && !sync_norm_,
      .earlier = current_.measured_noise && !first && !is_exact_ ? gradients.to(at::kBFloat16) : at::Tensor(),
      .sent_from = model().weights().used_size()};
  executor_.run_lane(batch, dropout_key_.with(current_.plan.position.step).with(number));
  sample_noise({.begin = 0, .end = lane_.sent_from});
  step_.store_report(number);
  reducer_->end_lane();
}

void Replica::gather(const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  gathering_seconds_ += watch.seconds();
}

void Replica::on_slice(Range slice) {
  if (!lane_.sends) return;
  sample_noise(slice);
  lane_.sent_from = std::min(lane_.sent_from, slice.begin);
  reducer_->send_slice();
}

void Replica::sample_noise(Range part) const {
  if (!current_.measured_noise) return;
  const at::Tensor now = part_of(step_.buffer().gradients, part);
  if (!lane_.earlier.defined()) return step_.add_noise_sample(lane_.number, now);
  // All lanes accumulate into one tensor, so a lane's own gradient is that tensor's change during the lane.
  const int64_t chunk = int64_t{1} << (now.is_cpu() ? 20 : 24);
  for (int64_t first = 0; first < now.numel(); first += chunk) {
    const Range range = Range{.end = chunk}.moved_by(first).within({.end = now.numel()});
    step_.add_noise_sample(lane_.number,
                           part_of(now, range) - part_of(lane_.earlier, range.moved_by(part.begin)));
  }
}

void Replica::dry_run(const Batch& batch) {
  communicator_.wait();
  buffer_is_clear_ = false;
  if (sync_norm_) sync_norm_->begin_dry_run();
  runner_.explain_out_of_memory(batch, [&] { executor_.dry_run(batch); });
}

void Replica::dry_run(const Batch& batch, const std::string& precision) {
  step_.with_precision(precision, [&] { dry_run(batch); });
}

void Replica::probe_model(std::span<const Batch> batches, std::optional<std::set<std::string>>& summed) {
  if (sync_norm_) sync_norm_->begin_dry_run();
  runner_.explain_out_of_memory(batches.front(), [&] { executor_.probe_model(batches, summed); });
}

void Replica::reduce() {
  reducer_->reduce();
  if (!step_.used_parameters().empty()) group_.all_reduce_max(step_.used_parameters());
}

void Replica::update(double lr) {
  executor_.apply(lr);
  buffer_is_clear_ = true;
  current_.outputs = step_.outputs().clone();
  unread_.push_back(std::exchange(current_, {}));
  model().weights().share().start_gather(model().weights().flat());
}

std::vector<StepResult> Replica::take_results() {
  communicator_.synchronize();
  if (unread_.empty()) return {};
  const auto outputs = c10::fmap(unread_, [](const UnreadStep& unread) { return unread.outputs; });
  const at::Tensor rows = at::stack(outputs).cpu();
  std::vector<StepResult> results;
  for (UnreadStep& unread : std::exchange(unread_, {})) {
    const std::span<const float> row(rows[std::ssize(results)].const_data_ptr<float>(), rows.size(1));
    results.push_back({step_.decode_outputs(row), std::move(unread.plan), unread.measured_noise});
  }
  return results;
}

int64_t Replica::checksum() const {
  communicator_.synchronize();
  // Summing the bit patterns takes one pass on any device, and detects any change to a single value.
  const step::ModelState& model = step_.model();
  return (model.weights().flat().view(at::kLong).sum() + model.statistics().flat().view(at::kLong).sum())
      .item<int64_t>();
}

void Replica::load(const fs::path& checkpoint, const std::string& saved_optimizer) {
  const std::set<std::string> paths = checkpoint::tensor_paths(checkpoint, group_);
  step_.load_state_dict(
      {.optimizer = saved_optimizer,
       .has = [&](const std::string& path) { return paths.contains(path); },
       .read_into =
           [&](const device::StateDict& into) { checkpoint::load_state(checkpoint, into, group_); }});
}

}  // namespace dtrain::train
