#pragma once

#include "dtrain/report/estimate.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/plan.hpp"
#include "dtrain/sampling/rehearsal.hpp"

namespace dtrain {

/// The settings of a preview that are the same for launches of every size.
struct PreviewOptions {
  /// Batches are padded to fewer shapes on GPUs.
  bool on_gpus = false;
  TaskKind::Metric metric;
  /// The value of valid.every, if the run has a validation set.
  std::optional<Span> validate_every;
  Span save_every;
  std::optional<int64_t> threads;
  int64_t bytes_per_gradient = 0;
};

/// What a launch of some size would do.
struct Preview : LaunchPlan {
  Rehearsal batches;
  /// The fields of its `start` event that need no device and no model.
  Json start;
  /// The steps that are left, with their validations and saves.
  Workload workload;
};

/// Works out the batches of planned launches with the real sampler, but with no MPI, device or model.
class Previewer {
 public:
  /// `train` must outlive the previewer.
  Previewer(const Survey& train, PreviewOptions options);

  [[nodiscard]] Preview of(const LaunchPlan& launch) const;

 private:
  [[nodiscard]] Workload workload(const Preview& preview) const;

  Activity activity_{""};
  Group alone_ = Group::alone(activity_);
  const Survey& train_;
  PreviewOptions options_;
  /// The length of each sample, by its position in the dataset.
  std::vector<int32_t> lengths_;
};

}  // namespace dtrain
