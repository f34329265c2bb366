#pragma once

#include "dtrain/device/gpu.hpp"

namespace dtrain::device {

/// Runs `work` at once, unless a Graph is being captured: then the graph is split here, and each replay runs
/// `work` between the two segments. So a collective stays out of the graph, yet can start halfway through it.
void outside_graph(std::function<void()> work);

/// A scope in which this thread skips all work given to `outside_graph`, both eagerly and in replays.
class NoCollectivesGuard {
 public:
  NoCollectivesGuard();
  NoCollectivesGuard(const NoCollectivesGuard&) = delete;
  NoCollectivesGuard& operator=(const NoCollectivesGuard&) = delete;
  ~NoCollectivesGuard();
};

/// GPU work that is captured once as CUDA graphs and then replayed. A replay reuses the addresses and host
/// values of the capture, so whatever changes between replays must be in tensors that outlive the graph.
class Graph {
 public:
  /// Captures what `work` queues on the compute stream, without running it. `work` must have run eagerly
  /// once, as libraries allocate workspaces at first use. Throws if `work` makes the host wait for the GPU.
  Graph(gpu::GraphPool& pool, c10::Device device, const std::function<void()>& work);

  void replay() const;

 private:
  friend void outside_graph(std::function<void()> work);

  struct Segment {
    std::unique_ptr<gpu::Capture> capture;
    /// The `outside_graph` work that follows this segment. The last segment has none.
    std::function<void()> afterwards;
  };

  void split(std::function<void()> work);

  gpu::GraphPool& pool_;
  /// Each segment of a graph that is split zeroes this tensor, since LibTorch warns of an empty graph.
  at::Tensor marker_;
  std::vector<Segment> segments_;
};

}  // namespace dtrain::device
