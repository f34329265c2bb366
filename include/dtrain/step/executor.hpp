#pragma once

#include "dtrain/device/graph.hpp"
#include "dtrain/step/step.hpp"

namespace dtrain::step {

/// Uploads a step's inputs and runs `Step::forward_backward` and `Step::apply`, eagerly or from CUDA graphs.
/// A graph is used only after it has matched an eager run. Once any graph has failed, all work is eager.
class Executor {
 public:
  /// The step and the communicator must outlive the executor. With `exact`, graphs must match bit for bit.
  Executor(Step& step, comm::Communicator& communicator, bool exact);

  /// Runs forward and backward on a batch in host memory. A shape is captured as a graph at its second use,
  /// and the graph is checked then and again in a later step.
  void run_lane(const Batch& batch, RandomKey key);
  void apply(double lr);
  void dry_run(const Batch& batch);
  void probe_model(std::span<const Batch> batches, std::optional<std::set<std::string>>& summed);

  /// Turns graphs on: captures and checks the update, and the shapes of `batches`, which must have had a dry
  /// run. The model must not have taken a step yet.
  void begin_graphs(std::span<const Batch> batches);
  /// Waits for the device, and frees the graphs. The `reason` of the first call becomes `graph_failure`.
  void end_graphs(const std::string& reason);
  [[nodiscard]] bool has_graphs() const { return pool_ != nullptr; }
  /// Why this rank gave up its graphs, if it has.
  [[nodiscard]] const std::optional<std::string>& graph_failure() const { return failure_; }

 private:
  struct LaneGraph {
    /// The inputs and the graph are null until the shape's second use.
    std::unique_ptr<StaticInputs> inputs;
    std::unique_ptr<device::Graph> graph;
    int64_t checks = 0;
    /// How many updates had been applied at the last check.
    int64_t checked_at = -1;
  };

  /// Returns the graph for the batch's shape, or null if the batch is to run eagerly.
  const LaneGraph* checked_graph(const Batch& batch, RandomKey key);
  /// Captures the graph if there is none yet, and returns whether it matches an eager run on this batch.
  bool check(LaneGraph& lane, const Batch& batch, RandomKey key);
  /// Gives up all graphs, and returns false, if `work` throws or returns a description of a mismatch.
  bool keep_graphs_if(std::string_view subject, const std::function<std::optional<std::string>()>& work);
  /// If an earlier all-reduce is what holds the GPU up, the communicator's monitor reports that.
  void wait_for_device() { communicator_.synchronize(/*needs_others=*/false); }
  Batch uploaded(const Batch& batch) { return batch.with_tensors(upload_(batch.tensors)); }

  Step& step_;
  comm::Communicator& communicator_;
  bool exact_;
  device::Uploader upload_;
  LaneScalars lane_scalars_;
  UpdateScalars update_scalars_;

  std::unique_ptr<device::gpu::GraphPool> pool_;
  at::Tensor input_memory_;
  /// The forward-backward graphs, keyed by the types and shapes of a batch's tensors.
  std::map<std::vector<int64_t>, LaneGraph> lanes_;
  int64_t captured_ = 0;
  int64_t updates_ = 0;
  std::unique_ptr<device::Graph> update_;
  std::optional<std::string> failure_;
};

}  // namespace dtrain::step
