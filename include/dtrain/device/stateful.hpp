#pragma once

#include <functional>

#include "dtrain/device/named_tensors.hpp"

namespace dtrain::device {

/// A checkpoint that is being loaded.
struct SavedState {
  /// The optim.name of the run that wrote the checkpoint.
  std::string optimizer;
  std::function<bool(const std::string& path)> has;
  /// Fills tensors that are named by their paths. Throws InputError if one is missing or has another shape.
  std::function<void(const NamedTensors&)> read_into;
};

/// A part of a run whose tensors are saved in checkpoints.
class Stateful {
 public:
  virtual ~Stateful() = default;

  /// Views of the live tensors, named by their paths in a checkpoint.
  [[nodiscard]] virtual NamedTensors state_dict() const = 0;
  /// Loads the tensors. A part that may be missing from a checkpoint overrides this, to start afresh then.
  virtual void load_state_dict(const SavedState& saved) { saved.read_into(state_dict()); }
};

}  // namespace dtrain::device
