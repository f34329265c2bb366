#include <fmt/format.h>

#include <numeric>
#include <thread>

#include "support.hpp"
#include "toy.hpp"
#include "train/timing/gpu_clock.hpp"

namespace dtrain {
namespace {

/// Returns a field that suits a role. `batch_for` makes batches of such fields.
FieldSpec field_for(Role role) {
  if (role == Role::array) return {.layout = {.shape = {8, 8}, .element = ElementType::uint8}};
  if (role == Role::frames) return {.layout = {.ragged = true, .shape = {8}}};
  return {.ids = 5};
}

Batch batch_for(const TaskKind& kind, int64_t samples) {
  const auto ids = [](at::IntArrayRef shape) { return at::randint(1, 5, shape, at::kLong); };
  Batch batch{.samples = samples, .count = samples};
  if (kind.continues_input()) {
    batch.tensors = {ids({samples, 7}), ids({samples}), ids({samples, 7})};
  } else if (kind.input == Role::tokens) {
    batch.tensors = {ids({samples, 7}), ids({samples}), ids({samples, 5}), ids({samples, 5})};
  } else if (kind.input == Role::frames) {
    batch.tensors = {at::randn({samples, 24, 8}), ids({samples}) + 20, ids({samples, 2})};
    batch.on_host = {std::vector<int64_t>(samples, 24), std::vector<int64_t>(samples, 2)};
  } else if (kind.input == Role::scene) {
    const at::Tensor corners = (at::rand({samples, 8, 2}) * 12).repeat({1, 1, 2});
    corners.slice(2, 2).add_(16);
    batch.tensors = {at::randint(256, {samples, 32, 32, 3}, at::kByte), corners, ids({samples, 8})};
    const std::vector<int64_t> sides(2 * samples, 32);
    batch.on_host = {sides, sides, std::vector<int64_t>(samples, 8)};
  } else {
    batch.tensors = {ids({samples, 8, 8}).to(at::kByte),
                     kind.target == Role::label ? ids({samples}) : at::randn({samples, 64})};
    batch.on_host = {{kInput}};
  }
  device::pin(batch.tensors, rig().device.torch);
  return batch;
}

/// Takes a first step, and then two in which the host must not wait for the GPU.
void train_without_waiting(const TaskKind& kind, const std::string& model_name, train::ReplicaOptions options,
                           const device::Device& device) {
  ModelConfig model{.name = model_name, .width = 32, .layers = 2, .dropout = 0.1};
  if (model_name.starts_with("resnet") || model_name == "yolo") model = {.name = model_name, .width = 4};
  model.resolve();
  options.batch = {.size = 6};
  options.step.lanes = 2 * int64_t{rig().group.size()};
  options.step.batch = 6;
  options.step.dropout = model.sizes().dropout;
  options.reduce.slice_mb = 0.002;
  const auto task = tasks::ConfiguredTask(kind.name, {}, {.model = model})
                        .make({.fields = {field_for(kind.input), field_for(kind.target)}});
  run::Progress progress;
  train::Replica replica(*task, options, device, rig().communicator, rig().group, progress.fixed_point_bits);
  replica.broadcast_initial_weights();
  train::GpuClock clock(device.torch, rig().communicator, rig().group);
  const int64_t lane = 2 * int64_t{rig().group.rank()};
  // Past 3,072 tokens, LibTorch computes an embedding's gradient by another CUDA algorithm. The test device
  // has only the CPU's.
  const int64_t many = kind.has_lengths() && device.torch.is_cuda() ? 440 : 20;
  const train::StepInput step{.plan = {.lanes = {{.lane = lane}, {.lane = lane + 1}}},
                              .batches = {batch_for(kind, 6), batch_for(kind, many)}};
  for (int i = 0; i < 3; ++i) {
    // LibTorch's CTC loss waits for its lengths to reach the GPU.
    forbid_host_waits(i > 0 && kind.name != "ctc");
    replica.run_lanes(step, /*measure_noise=*/true, clock);
    replica.reduce();
    clock.end_phase(telemetry::Phase::reduce);
    replica.update(1e-3);
    clock.end_phase(telemetry::Phase::update);
    clock.wait_for_device(1);
  }
  forbid_host_waits(false);
  for (const train::StepResult& result : replica.take_results()) {
    EXPECT_TRUE(result.applied && result.grad_norm > 0);
  }
  clock.take_phases();
}

TEST_F(OnAGpu, NoTaskButCtcMakesTheHostWaitInAStep) {
  device::Device device = rig().device;
  for (const TaskKind& kind : task_kinds()) {
    for (const std::string& model : kind.model_names()) {
      for (const char* precision : {"fp32", "bf16"}) {
        SCOPED_TRACE(fmt::format("{} with {} in {}", kind.name, model, precision));
        device.precision = precision;
        train_without_waiting(kind, model, {.reduce = {.precision = precision}}, device);
      }
    }
  }
}

TEST_F(OnAGpu, NoOptimizerDoes) {
  for (const optim::OptimizerKind& kind : optim::optimizer_kinds()) {
    SCOPED_TRACE(kind.name);
    const optim::OptimConfig optim{
        .name = kind.name, .weight_decay = 0.1, .decay_all = false, .clip = 1, .ema = 0.9};
    train_without_waiting(task_kind("classify"), "cnn", {.step = {.optim = optim, .ema_decay = optim.ema}},
                          rig().device);
  }
}

// The GPU is idle, so its events follow the host's sleeps. The bounds allow for a sleep that runs long.
TEST_F(OnAGpu, TheLeastThatASumCostAnyRankIsReduceAndTheRestIsWaiting) {
  const auto sleep_ms = [](int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  };
  train::GpuClock clock(rig().device.torch, rig().communicator, rig().group);
  Stopwatch watch;
  sleep_ms(30);
  clock.skip_interval();
  const double skipped = watch.lap();
  // Rank 0 arrives last at the first all-reduce, and rank 1 at the second.
  for (const int last : {0, 1}) {
    sleep_ms(rig().group.rank() == last ? 10 : 300);
    clock.end_phase(telemetry::Phase::reduce);
    clock.end_phase(telemetry::Phase::update);
  }
  const telemetry::PhaseSeconds seconds = clock.take_phases();
  const double reduce = seconds[telemetry::Phase::reduce];
  const double wait = seconds[telemetry::Phase::wait];
  EXPECT_GT(reduce, 0.01);
  EXPECT_LT(reduce, wait);
  EXPECT_GT(reduce + wait, 0.28);
  EXPECT_LT(seconds.total(), watch.seconds() + (skipped / 2));
}

/// A task whose loss runs `line`, which a test sets to something that makes the host wait for the GPU.
class WaitingTask final : public Toy {
 public:
  at::Tensor weight = module.register_parameter("weight", at::ones({1}));
  std::function<void(const at::Tensor&)> line;

  Loss loss(const Batch& batch, Dropout& /*dropout*/) override {
    line(batch.tensors[0]);
    return {.sum = (batch.tensors[0] * weight).sum()};
  }
};

TEST_F(OnAGpu, APlantedWaitIsCaught) {
  const std::vector<std::function<void(const at::Tensor&)>> lines = {
      [](const at::Tensor& x) { x.sum().item(); }, [](const at::Tensor& x) { x.cpu(); },
      [](const at::Tensor& x) { x.nonzero(); }, [](const at::Tensor& x) { x.index({x > 1}); },
      [](const at::Tensor& x) { at::ones({3}).to(x.device()); }};
  WaitingTask toy;
  Stepper stepper(toy, 1);
  forbid_host_waits(true);
  for (const auto& line : lines) {
    toy.line = line;
    EXPECT_TRUE(refuses<mpi::SharedError>([&] { stepper.queue({{1, 2}}); }, "synchronizing"));
  }
}

}  // namespace
}  // namespace dtrain
