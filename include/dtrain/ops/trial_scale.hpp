#pragma once

namespace dtrain::ops {

/// A scope in which this thread's batch stands for one that is `factor` times as large. An operation whose
/// buffers stop growing with the batch then holds as much memory as it would for that one, so that an
/// estimate from two small batches takes those buffers for a fixed cost.
class TrialScale {
 public:
  explicit TrialScale(double factor) { factor_ = factor; }
  TrialScale(const TrialScale&) = delete;
  TrialScale& operator=(const TrialScale&) = delete;
  ~TrialScale() { factor_ = 1; }

  static double factor() { return factor_; }

 private:
  static inline thread_local double factor_ = 1;
};

}  // namespace dtrain::ops
