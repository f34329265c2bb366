#pragma once

#include <ATen/ATen.h>

#include "dtrain/device/streams.hpp"
#include "rig.hpp"
#include "train/replica.hpp"

namespace dtrain {

/// A task that has nothing but a model and a loss.
class Toy : public Task {
 public:
  torch::nn::Module module;

  [[nodiscard]] torch::nn::Module& model() override { return module; }
  [[nodiscard]] Batch collate(const Samples& /*samples*/, const Collation& /*how*/) const override {
    return {};
  }
  Sums evaluate(const Batch& /*batch*/) override { return {}; }
  [[nodiscard]] Json metrics(const Sums& /*sums*/, int64_t /*samples*/) const override { return {}; }
};

/// The samples of each lane, which are numbers.
using LaneSamples = std::vector<std::vector<float>>;

/// Returns this rank's share of the lanes, after putting empty lanes in front until there are `count`.
inline train::StepInput step_of(LaneSamples lanes, int64_t count) {
  lanes.insert(lanes.begin(), count - std::ssize(lanes), {});
  train::StepInput step;
  const Range mine = split_range(count, rig().group.rank(), rig().group.size());
  for (int64_t lane = mine.begin; lane < mine.end; ++lane) {
    step.plan.lanes.push_back({.lane = lane});
    Batch& batch = step.batches.emplace_back(Batch{.samples = std::ssize(lanes[lane]),
                                                   .count = std::ssize(lanes[lane]),
                                                   .tensors = {at::tensor(lanes[lane])}});
    if (rig().device.is_gpu()) device::pin(batch.tensors, rig().device.torch);
  }
  return step;
}

/// A replica that takes steps of plain SGD at learning rate 1.
class Stepper {
 public:
  Stepper(Task& task, int64_t lanes, train::ReplicaOptions options = {},
          comm::Communicator& communicator = rig().communicator)
      : lanes_(std::max<int64_t>(lanes, rig().group.size())),
        replica_(task, plain(std::move(options), lanes_), rig().device, communicator, rig().group,
                 fixed_point_bits_) {}

  /// Returns the number in the step of lane `listed` out of the `of` lanes that a test lists.
  [[nodiscard]] int64_t lane(int64_t listed, int64_t of) const { return lanes_ - of + listed; }

  void queue(const LaneSamples& lanes) {
    telemetry::PhaseClock clock;
    replica_.run_lanes(step_of(lanes, lanes_), /*measure_noise=*/true, clock);
    replica_.reduce();
    replica_.update(1);
  }

  /// Turns CUDA graphs on. Call it before the first step.
  void begin_graphs() { replica_.executor().begin_graphs({}); }
  [[nodiscard]] std::string graph_failure() { return replica_.executor().graph_failure().value_or(""); }

  train::StepResult step(const LaneSamples& lanes) {
    queue(lanes);
    return replica_.take_results().back();
  }

 private:
  static train::ReplicaOptions plain(train::ReplicaOptions options, int64_t lanes) {
    options.step.optim = {.name = "sgd", .momentum = 0, .shard = options.step.optim.shard};
    options.step.lanes = lanes;
    return options;
  }

  int64_t lanes_;
  int64_t fixed_point_bits_ = run::Progress().fixed_point_bits;
  train::Replica replica_;
};

}  // namespace dtrain
