#include "dtrain/step/sync_norm.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/graph.hpp"
#include "dtrain/models/image_layers.hpp"

namespace dtrain::step {

SyncNorm::SyncNorm(torch::nn::Module& model, comm::Communicator& communicator, c10::Device device)
    : communicator_(communicator), device_(device) {
  for (const auto& part : model.modules(/*include_self=*/false)) {
    if (auto* norm = dynamic_cast<layers::BatchNorm*>(part.get())) layers_.push_back(&norm->state);
  }
  if (layers_.empty()) {
    throw InputError(
        "model.sync_norm is for the BatchNorm of a cnn, a ResNet or yolo, and this model has none of those "
        "layers. Leave it out.");
  }
  for (ops::BatchNormState* layer : layers_) layer->reducer = this;
}

SyncNorm::~SyncNorm() {
  for (ops::BatchNormState* layer : layers_) layer->reducer = nullptr;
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
