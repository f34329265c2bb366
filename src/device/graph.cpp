#include "dtrain/device/graph.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain::device {
namespace {

thread_local Graph* graph_in_capture = nullptr;
thread_local bool skips_collectives = false;

}  // namespace

void outside_graph(std::function<void()> work) {
  if (graph_in_capture != nullptr) return graph_in_capture->split(std::move(work));
  if (!skips_collectives) work();
}

NoCollectivesGuard::NoCollectivesGuard() { skips_collectives = true; }
NoCollectivesGuard::~NoCollectivesGuard() { skips_collectives = false; }

Graph::Graph(gpu::GraphPool& pool, c10::Device device, const std::function<void()>& work)
    : pool_(pool), marker_(at::empty({1}, device)) {
  // Free cached memory now, because the allocator cannot do so during a capture.
  gpu::empty_cache();
  segments_.push_back({.capture = pool_.begin_capture()});
  graph_in_capture = this;
  const std::exception_ptr failure = catch_exception(work);
  graph_in_capture = nullptr;
  if (failure) {
    // The unfinished capture must end before any earlier segment is destroyed.
    segments_.pop_back();
    std::rethrow_exception(failure);
  }
  segments_.back().capture->end();
}

void Graph::split(std::function<void()> work) {
  if (segments_.size() == 1) marker_.zero_();
  segments_.back().capture->end();
  segments_.back().afterwards = std::move(work);
  segments_.push_back({.capture = pool_.begin_capture()});
  marker_.zero_();
}

void Graph::replay() const {
  for (const Segment& part : segments_) {
    part.capture->replay();
    if (part.afterwards && !skips_collectives) part.afterwards();
  }
}

}  // namespace dtrain::device
