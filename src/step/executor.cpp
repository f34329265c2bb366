#include "dtrain/step/executor.hpp"

#include "dtrain/step/batch_runner.hpp"
#include "step/graph_check.hpp"

namespace dtrain::step {
namespace {

/// A second check, with other weights and another batch, exposes any value that the capture has baked in.
constexpr int64_t kChecksOfEachGraph = 2;
/// Each graph takes some megabytes in the CUDA driver, so shapes beyond this number run eagerly.
constexpr int64_t kMaxGraphs = 256;

std::vector<int64_t> signature_of(const Batch& batch) {
  std::vector<int64_t> signature = {batch.samples};
  for (const at::Tensor& tensor : batch.tensors) {
    signature.insert(signature.end(), {static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    signature.insert(signature.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  return signature;
}

}  // namespace

Executor::Executor(Step& step, comm::Communicator& communicator, bool exact)
    : step_(step),
      communicator_(communicator),
      exact_(exact),
      upload_(step.device().torch),
      lane_scalars_(step.device().torch),
      update_scalars_(step.device().torch) {}

void Executor::run_lane(const Batch& batch, RandomKey key) {
  const LaneGraph* lane = checked_graph(batch, key);
  lane_scalars_.upload(key, batch.count, batch.samples);
  if (lane == nullptr) return step_.forward_backward(uploaded(batch), lane_scalars_);
  lane->inputs->load(batch, upload_);
  lane->graph->replay();
}

void Executor::apply(double lr) {
  ++updates_;
  update_scalars_.upload(lr);
  if (update_) return update_->replay();
  step_.apply(update_scalars_);
}

void Executor::dry_run(const Batch& batch) {
  lane_scalars_.upload(RandomKey(), batch.count, batch.samples);
  step_.dry_run(uploaded(batch), lane_scalars_);
}

void Executor::probe_model(std::span<const Batch> batches, std::optional<std::set<std::string>>& summed) {
  lane_scalars_.upload(RandomKey(), batches.front().count, batches.front().samples);
  std::vector<Batch> on_device;
  for (const Batch& batch : batches) on_device.push_back(uploaded(batch));
  step_.probe_model(on_device, lane_scalars_, summed);
}

void Executor::begin_graphs(std::span<const Batch> batches) {
  pool_ = device::gpu::make_graph_pool();
  for (const Batch& batch : batches) {
    if (has_graphs()) check(lanes_[signature_of(batch)], batch, RandomKey());
  }
  if (!has_graphs()) return;
  keep_graphs_if("the update", [&] {
    const auto eager = [&] { step_.apply(update_scalars_); };
    const auto replay = [&] {
      if (!update_) update_ = std::make_unique<device::Graph>(*pool_, step_.device().torch, eager);
      update_->replay();
    };
    return compare_updates(step_, update_scalars_,
                           {.eager = eager, .replay = replay, .wait = [&] { wait_for_device(); }})
        .mismatch;
  });
}

void Executor::end_graphs(const std::string& reason) {
  if (!has_graphs()) return;
  failure_ = reason;
  wait_for_device();
  update_.reset();
  lanes_.clear();
  input_memory_.reset();
  pool_.reset();
  device::gpu::empty_cache();
}

const Executor::LaneGraph* Executor::checked_graph(const Batch& batch, RandomKey key) {
  if (!has_graphs()) return nullptr;
  const auto [entry, is_new] = lanes_.try_emplace(signature_of(batch));
  LaneGraph& lane = entry->second;
  if (is_new || (!lane.graph && captured_ == kMaxGraphs)) return nullptr;
  if (lane.checks == kChecksOfEachGraph) return &lane;
  // With gradient accumulation a shape recurs before the weights change, when a check would show nothing new.
  if (lane.checked_at == updates_ || !check(lane, batch, key)) return nullptr;
  lane.checked_at = updates_;
  ++lane.checks;
  return &lane;
}

bool Executor::check(LaneGraph& lane, const Batch& batch, RandomKey key) {
  // Wait here, under the watchdog, because a capture may wait for the device where a hang goes unnoticed.
  wait_for_device();
  Comparison comparison;
  const bool kept = keep_graphs_if("batches of the shapes " + tensor_shapes_text(batch), [&] {
    if (!lane.graph) {
      lane.inputs = std::make_unique<StaticInputs>(batch, step_.device().torch, input_memory_);
      lane.inputs->load(batch, upload_);
      lane.graph = std::make_unique<device::Graph>(
          *pool_, step_.device().torch, [&] { step_.forward_backward(lane.inputs->batch(), lane_scalars_); });
      ++captured_;
    }
    // The check uses a dropout key and a count that the capture has not seen, in case it baked them in.
    Batch altered = batch;
    altered.count += 1 + lane.checks;
    const auto upload_scalars = [&] {
      lane_scalars_.upload(key.with("check"), altered.count, altered.samples);
    };
    const auto eager = [&] {
      upload_scalars();
      step_.forward_backward(uploaded(altered), lane_scalars_);
    };
    const auto replay = [&] {
      upload_scalars();
      lane.inputs->load(batch, upload_);
      lane.graph->replay();
    };
    comparison =
        compare_lanes(step_, {.eager = eager, .replay = replay, .wait = [&] { wait_for_device(); }}, exact_);
    return comparison.mismatch;
  });
  return kept && comparison.conclusive;
}

bool Executor::keep_graphs_if(std::string_view subject,
                              const std::function<std::optional<std::string>()>& work) {
  std::string reason;
  try {
    const std::optional<std::string> mismatch = work();
    if (!mismatch) return true;
    reason = fmt::format("the graph for {} does not equal an eager run: {}", subject, *mismatch);
  } catch (const ClusterError&) {
    throw;
  } catch (const std::exception& error) {
    const std::string message = bare_message_of(error);
    reason = is_out_of_memory(error)
                 ? fmt::format("the GPU has too little memory for the graph for {}", subject)
                 : fmt::format("the graph for {} failed: {}", subject, message.substr(0, message.find('\n')));
    while (reason.ends_with('.')) reason.pop_back();
  }
  end_graphs(reason);
  return false;
}

}  // namespace dtrain::step
