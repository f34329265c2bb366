#pragma once

#include "dtrain/report/run_log.hpp"

namespace dtrain::report {

/// An estimate, never measured, of how many images of `image_size` an H100 trains a model on in a second.
struct ReferenceModel {
  const char* model;
  double image_size;
  double rate;
};

constexpr ReferenceModel kResNet50{.model = "ResNet-50", .image_size = 224, .rate = 3500};
constexpr ReferenceModel kResNet18{.model = "ResNet-18", .image_size = 224, .rate = 8000};
constexpr ReferenceModel kYolo{.model = "a small YOLO", .image_size = 640, .rate = 1000};
constexpr ReferenceModel kMaskRcnn{.model = "Mask R-CNN", .image_size = 1333, .rate = 40};

/// Works out how many loader threads it takes to keep one GPU busy.
struct LoaderSizing {
  /// The samples per second that one core can load, and that one GPU can train on.
  double core_rate = 0;
  double gpu_rate = 0;
  /// The name of the model that `gpu_rate` is an estimate for, or empty if a run measured `gpu_rate`.
  std::string estimated_for;

  /// Takes both rates from a run's own times. Returns nothing unless the run has taken steps on GPUs.
  static std::optional<LoaderSizing> measured(const RunLog& run);
  /// Estimates `gpu_rate` for an H100, from the reference model that is most like the run's.
  static LoaderSizing estimated(double core_rate, const ReferenceModel& reference, int64_t image_size);

  [[nodiscard]] int64_t workers() const;
  /// A GPU needs a core for each loader thread, and one for the thread that launches its kernels.
  [[nodiscard]] int64_t cores() const { return workers() + 1; }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;
};

}  // namespace dtrain::report
