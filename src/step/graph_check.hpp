#pragma once

#include "dtrain/step/step.hpp"

/// Comparisons of a CUDA graph with an eager run. They change neither the model nor the summed gradients.
namespace dtrain::step {

struct Comparison {
  /// False if the eager run was not finite, so that there was nothing to compare with.
  bool conclusive = true;
  std::optional<std::string> mismatch;
};

/// The same work, run eagerly and replayed from a CUDA graph.
struct EagerAndReplay {
  std::function<void()> eager;
  std::function<void()> replay;
  /// Waits for the device in a way that lets the watchdog detect a hang.
  std::function<void()> wait;
};

/// Compares two runs of a lane on the same batch and scalars. With `exact`, every bit must agree.
Comparison compare_lanes(Step& step, const EagerAndReplay& runs, bool exact);

/// Compares two runs of the update, which read `scalars`. The model must not have taken a step yet.
Comparison compare_updates(Step& step, UpdateScalars& scalars, const EagerAndReplay& runs);

}  // namespace dtrain::step
