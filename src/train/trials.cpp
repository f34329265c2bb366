#include "dtrain/train/trials.hpp"

#include "dtrain/device/autocast.hpp"
#include "dtrain/device/cudnn_benchmark.hpp"
#include "dtrain/run/lengths.hpp"
#include "train/dry_run.hpp"

namespace dtrain::train {

struct TrialRunner::Parts {
  run::Run& run;
  run::DataConfig data;
  std::string graphs;
  bool has_user_code;
  const mpi::Group& group;
  std::unique_ptr<comm::Communicator> communicator;

  device::CudnnBenchmarkGuard cudnn_benchmark{has_few_shapes(run)};
  Task& task = *run.model.task;
  /// Each tensor of the model, with a copy on the host of its initial values.
  std::vector<std::pair<at::Tensor, at::Tensor>> initial;
  /// This rank's part of the samples that trials are compared on, and the lanes of all ranks in them.
  StepInput fixed;
  int64_t fixed_lanes = 0;
  loader::ThreadPool workers{data.workers};

  DataLoader load(const run::RunState& state, int64_t prefetch) {
    return {{.prefetch = prefetch, .device = run.device, .cache = run.data.cache.get()},
            run::make_bucket_index(run.data.train, state.plan, group),
            state,
            run.data.train,
            task,
            workers,
            group};
  }

  /// The model stays in training mode, since a few steps leave BatchNorm's running statistics far behind.
  double measure_loss(const sampling::BatchConfig& batch_config) {
    std::vector<double> sums(2 * fixed_lanes);
    group.run_on_all([&] {
      const at::NoGradGuard no_grad;
      step::BatchRunner runner(run.device, batch_config);
      for (size_t i = 0; i < fixed.batches.size(); ++i) {
        if (fixed.batches[i].samples == 0) continue;
        const int64_t lane = fixed.plan.lanes[i].lane;
        runner.run(fixed.batches[i], [&](const Batch& batch) {
          const device::Autocast autocast(run.device);
          device::seed_torch(run.device.torch, RandomKey().with("probe").with(lane));
          Dropout none;
          const Loss loss = task.loss(batch, none);
          sums[2 * lane] = loss.sum.item<double>();
          sums[(2 * lane) + 1] =
              loss.count.defined() ? loss.count.item<double>() : static_cast<double>(batch.count);
        });
        group.rank_status().report_progress();
      }
    });
    group.all_reduce_sum(sums);
    std::array<double, 2> totals{};
    for (size_t i = 0; i < sums.size(); ++i) totals.at(i % 2) += sums[i];
    return totals[1] > 0 ? totals[0] / totals[1] : NAN;
  }
};

TrialRunner::TrialRunner(run::Run& run, const run::DataConfig& data, std::string graphs, bool has_plugins,
                         mpi::World& world)
    // NOLINTNEXTLINE(modernize-make-unique): it cannot take designated initialisers.
    : parts_(new Parts{.run = run,
                       .data = data,
                       .graphs = std::move(graphs),
                       .has_user_code = run.model.spec.script || has_plugins,
                       .group = world.all(),
                       .communicator = comm::make_communicator(run.device, world)}) {
  for (const auto& [name, tensor] : distinct(state_of(parts_->task.model()))) {
    parts_->initial.emplace_back(tensor, tensor.detach().contiguous().clone());
    world.all().broadcast(bytes_of(parts_->initial.back().second));
  }
}

TrialRunner::~TrialRunner() = default;

void TrialRunner::compare_on(const run::Plan& plan) {
  const run::RunState state{.plan = plan};
  parts_->fixed = parts_->load(state, /*prefetch=*/0).next();
  parts_->fixed_lanes = plan.lanes;
  parts_->group.share_failure(parts_->fixed.failure);
}

std::optional<TrialOutcome> TrialRunner::run(const TrialSetup& setup,
                                             const std::function<bool(int64_t)>& goes_on) {
  Parts& parts = *parts_;
  const mpi::Group& group = parts.group;
  run::RunState state{.plan = setup.plan};
  std::optional<Replica> made;
  group.run_on_all([&] {
    for (const auto& [tensor, values] : parts.initial) {
      tensor.mutable_grad().reset();
      tensor.detach().copy_(values);
    }
    made.emplace(parts.task, setup.replica, parts.run.device, *parts.communicator, group,
                 state.progress.fixed_point_bits);
  });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `run_on_all` throws unless it is set.
  Replica& replica = *made;
  std::vector<run::Warning> ignored;
  dry_run_step({.train = parts.run.data.train,
                .plan = state.plan,
                .task = parts.task,
                .device = parts.run.device,
                .summed_buffers = state.progress.summed_buffers,
                .graphs = parts.graphs,
                .has_user_code = parts.has_user_code},
               0, replica, group, ignored);

  // A step of many lanes has enough batches to keep the loader's threads busy.
  DataLoader loader =
      parts.load(state, ceil_div(parts.data.prefetch, ceil_div(state.plan.lanes, group.size())));
  telemetry::PhaseClock clock;
  TrialOutcome outcome;
  for (int64_t step = 1; step <= setup.steps; ++step) {
    group.rank_status().set_step(step);
    group.rank_status().enter_phase("data");
    const StepInput input = loader.next();
    group.rank_status().enter_phase("compute");
    replica.run_lanes(input, /*measure_noise=*/false, clock);
    replica.reduce();
    replica.update(state.plan.schedule.compressed_lr(step, setup.steps));
    outcome.samples += replica.take_results().front().samples;
    if (group.first_rank_where(!goes_on(step))) return std::nullopt;
  }
  replica.with_weights(/*averaged=*/false, [&] { outcome.loss = parts.measure_loss(setup.replica.batch); });
  return outcome;
}

void TrialRunner::close() { parts_->communicator->close(); }

}  // namespace dtrain::train
