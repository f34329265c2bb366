#include "dtrain/optim/arena.hpp"

#include <ATen/ATen.h>

namespace dtrain::optim {

Arena::Arena(const NamedTensors& tensors, c10::Device device) : tensors_(tensors) {
  int64_t size = 0;
  for (const auto& [name, tensor] : tensors) {
    offsets_.push_back(size);
    size += aligned(tensor.numel());
  }
  flat_ = at::zeros({size}, at::device(device).dtype(at::kFloat));
  const at::NoGradGuard no_grad;
  const NamedTensors views = views_of(flat_);
  for (size_t i = 0; i < views.size(); ++i) {
    views[i].second.copy_(tensors[i].second);
    tensors[i].second.set_data(views[i].second);
  }
}

NamedTensors Arena::views_of(const at::Tensor& flat) const {
  NamedTensors views;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const auto& [name, tensor] = tensors_[i];
    views.emplace_back(
        name, flat.as_strided(tensor.sizes(), tensor.strides(), flat.storage_offset() + offsets_[i]));
  }
  return views;
}

std::vector<Range> Arena::ranges(int64_t min_dims) const {
  std::vector<Range> ranges;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const at::Tensor& tensor = tensors_[i].second;
    if (tensor.dim() >= min_dims) {
      ranges.push_back({.begin = offsets_[i], .end = offsets_[i] + tensor.numel()});
    }
  }
  return ranges;
}

}  // namespace dtrain::optim
