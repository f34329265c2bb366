#pragma once

#include <torch/nn/module.h>

#include "dtrain/comm/communicator.hpp"
#include "dtrain/ops/ops.hpp"

namespace dtrain::step {

/// Makes the all-reduces of synchronised BatchNorm. Every lane makes the same ones in the same order, which a
/// dry run records. So a rank whose lane is empty, or has failed, can join the remaining ones with zeros.
class SyncNorm final : public ops::StatisticsReducer {
 public:
  /// Attaches itself to the model's BatchNorm layers while it lives. Throws InputError if there are none.
  SyncNorm(torch::nn::Module& model, comm::Communicator& communicator, c10::Device device);
  SyncNorm(const SyncNorm&) = delete;
  SyncNorm& operator=(const SyncNorm&) = delete;
  ~SyncNorm() override;

  /// Until the next `begin_step`, all-reduces are only recorded, and not made.
  void begin_dry_run();
  void begin_step();
  void all_reduce_statistics(const at::Tensor& values) override;
  /// Joins the step's remaining all-reduces with zeros, and returns the host's seconds in all of them. Every
  /// rank must call it before any gradient is sent.
  double end_lane();

 private:
  void all_reduce(const at::Tensor& values);

  std::vector<ops::StatisticsReducer**> attached_;
  comm::Communicator& communicator_;
  c10::Device device_;
  bool in_dry_run_ = false;
  std::vector<int64_t> sizes_;
  size_t completed_ = 0;
  double seconds_ = 0;
};

}  // namespace dtrain::step
