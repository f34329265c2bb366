#include "dtrain/optim/arena.hpp"

#include <ATen/ATen.h>

namespace dtrain::optim {

Arena::Arena(const NamedTensors& tensors, c10::Device device, Layout layout) : tensors_(tensors) {
  for (const auto& [name, tensor] : tensors) {
    offsets_.push_back(offsets_.back() + round_up(tensor.numel(), layout.alignment));
  }
  flat_ = at::zeros({round_up(used_size(), layout.grain)}, at::device(device).dtype(at::kFloat));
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
    if (tensors_[i].second.dim() >= min_dims) {
      ranges.push_back({.begin = offsets_[i], .end = offsets_[i + 1]});
    }
  }
  return ranges;
}

device::StateTensor Arena::state_of_values(size_t index, std::string path) const {
  device::StateTensor state{.path = std::move(path), .whole = tensors_[index].second.detach()};
  if (!share_.partition.is_split()) return state;
  state.owners = share_.partition.owners(values_of(index));
  for (RankRange& owner : state.owners) owner.range = owner.range.moved_by(-offsets_[index]);
  state.pieces = share_.in_flat(flat_, std::array{values_of(index)});
  return state;
}

device::StateTensor Arena::state_of(size_t index, std::string path, const at::Tensor& own) const {
  device::StateTensor state = state_of_values(index, std::move(path));
  if (!share_.partition.is_split()) {
    state.whole = own.as_strided(state.whole.sizes(), state.whole.strides(), own.storage_offset());
  }
  for (int64_t first = 0; at::Tensor& piece : state.pieces) {
    piece = own.narrow(0, first, piece.numel());
    first += piece.numel();
  }
  return state;
}

device::StateDict Arena::state_of(const std::string& group, const at::Tensor& own) const {
  device::StateDict state;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    state.push_back(
        state_of(i, group + "/" + tensors_[i].first, part_of(own, share_.partition.local(values_of(i)))));
  }
  return state;
}

}  // namespace dtrain::optim
