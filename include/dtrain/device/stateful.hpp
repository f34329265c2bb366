#pragma once

#include <functional>

#include "dtrain/core/flat_partition.hpp"
#include "dtrain/device/named_tensors.hpp"

namespace dtrain::device {

/// A live tensor of a checkpoint. Either all ranks have all of it, or each of its pieces has one owner.
struct StateTensor {
  /// The tensor's path in the checkpoint.
  std::string path;
  /// The values. If the tensor has `owners`, this gives only its shape, strides and dtype.
  at::Tensor whole;
  /// The ranges of its elements, counted in the order of memory, with their owners.
  std::vector<RankRange> owners;
  /// A one-dimensional view of each of those ranges that this rank owns.
  std::vector<at::Tensor> pieces;

  /// The values that this rank is sure to have.
  [[nodiscard]] std::vector<at::Tensor> local() const { return owners.empty() ? std::vector{whole} : pieces; }
};

using StateDict = std::vector<StateTensor>;

inline void append(StateDict& state, const StateDict& more) {
  state.insert(state.end(), more.begin(), more.end());
}

/// Returns the state of tensors that all ranks have.
inline StateDict replicated(const NamedTensors& tensors) {
  StateDict state;
  for (const auto& [path, tensor] : tensors) state.push_back({.path = path, .whole = tensor.detach()});
  return state;
}

/// A checkpoint that is being loaded.
struct SavedState {
  /// The optim.name of the run that wrote the checkpoint.
  std::string optimizer;
  std::function<bool(const std::string& path)> has;
  /// Fills the tensors. Throws if one is missing or has another shape. Collective: all ranks must call it.
  std::function<void(const StateDict&)> read_into;
};

/// A part of a run whose tensors are saved in checkpoints.
class Stateful {
 public:
  virtual ~Stateful() = default;

  /// Views of the live tensors.
  [[nodiscard]] virtual StateDict state_dict() const = 0;
  /// Loads the tensors. A part that may be missing from a checkpoint overrides this, to start afresh then.
  virtual void load_state_dict(const SavedState& saved) { saved.read_into(state_dict()); }
};

}  // namespace dtrain::device
