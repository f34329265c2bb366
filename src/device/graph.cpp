#include "dtrain/device/graph.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"

namespace dtrain::device {
namespace {

thread_local Graph* graph_in_capture = nullptr;
thread_local bool skips_collectives = false;

}  // namespace

void outside_graph(std::function<void()> work) {
  if (graph_in_capture != nullptr) return graph_in_capture->cut(std::move(work));
  if (!skips_collectives) work();
}

DeviceWorkOnly::DeviceWorkOnly() { skips_collectives = true; }
DeviceWorkOnly::~DeviceWorkOnly() { skips_collectives = false; }

Graph::Graph(gpu::GraphPool& pool, c10::Device device, const std::function<void()>& work)
    : pool_(pool), marker_(at::empty({1}, device)) {
  // Free cached memory now, because the allocator cannot do so during a capture.
  gpu::empty_cache();
  parts_.push_back({.capture = pool_.begin_capture()});
  graph_in_capture = this;
  const std::exception_ptr failure = attempt(work);
  graph_in_capture = nullptr;
  if (failure) {
    // The unfinished capture must end before any earlier segment is destroyed.
    parts_.pop_back();
    std::rethrow_exception(failure);
  }
  parts_.back().capture->end();
}

void Graph::cut(std::function<void()> work) {
  parts_.back().capture->end();
  parts_.back().afterwards = std::move(work);
  parts_.push_back({.capture = pool_.begin_capture()});
  marker_.zero_();
}

void Graph::replay() const {
  for (const Part& part : parts_) {
    part.capture->replay();
    if (part.afterwards && !skips_collectives) part.afterwards();
  }
}

}  // namespace dtrain::device
