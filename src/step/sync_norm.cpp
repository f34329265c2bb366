#include "dtrain/step/sync_norm.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/graph.hpp"
#include "dtrain/models/image_layers.hpp"

namespace dtrain::step {

SyncNorm::SyncNorm(torch::nn::Module& model, comm::Communicator& communicator, c10::Device device)
    : attached_(layers::statistics_reducers(model)), communicator_(communicator), device_(device) {
  if (attached_.empty()) {
    throw InputError(
        "model.sync_norm is for BatchNorm layers that train, and this model has none. Leave it out.");
  }
  for (ops::StatisticsReducer** reducer : attached_) *reducer = this;
}

SyncNorm::~SyncNorm() {
  for (ops::StatisticsReducer** reducer : attached_) *reducer = nullptr;
}

void SyncNorm::begin_dry_run() {
  in_dry_run_ = true;
  sizes_.clear();
}

void SyncNorm::begin_step() {
  in_dry_run_ = false;
  completed_ = 0;
  seconds_ = 0;
}

void SyncNorm::all_reduce_statistics(const at::Tensor& values) {
  device::outside_graph([this, values] { all_reduce(values); });
}

void SyncNorm::all_reduce(const at::Tensor& values) {
  if (in_dry_run_) return sizes_.push_back(values.numel());
  if (completed_ == sizes_.size() || sizes_[completed_] != values.numel()) {
    throw InputError(
        "model.sync_norm needs a model that runs the same layers for every batch. Leave it out.");
  }
  const Stopwatch watch;
  ++completed_;
  communicator_.start_all_reduce(values);
  communicator_.wait();
  seconds_ += watch.seconds();
}

double SyncNorm::end_lane() {
  while (completed_ < sizes_.size()) all_reduce(at::zeros({sizes_[completed_]}, at::device(device_)));
  return seconds_;
}

}  // namespace dtrain::step
