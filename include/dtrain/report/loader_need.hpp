#pragma once

#include <optional>
#include <string>

#include "dtrain/report/record.hpp"

namespace dtrain {

/// Works out how many loader threads it takes to keep one GPU busy.
struct LoaderNeed {
  /// The samples per second that one core can load, and that one GPU can train on.
  double core_rate = 0;
  double gpu_rate = 0;
  /// The name of the model that `gpu_rate` is an estimate for, or empty if a run measured `gpu_rate`.
  std::string estimated_for;

  /// Takes both rates from a run's own times. Returns nothing unless the run has taken steps on GPUs.
  static std::optional<LoaderNeed> measured(const Record& run);
  /// Estimates `gpu_rate` for an H100. `model` is the value of model.name, or empty for a user's own model.
  static LoaderNeed estimated(double core_rate, std::string_view model, bool detects, int64_t image_size);

  [[nodiscard]] int64_t workers() const;
  /// A GPU needs a core for each loader thread, and one for the thread that launches its kernels.
  [[nodiscard]] int64_t cores() const { return workers() + 1; }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain
