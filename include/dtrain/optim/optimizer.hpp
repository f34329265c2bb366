#pragma once

#include <string>

#include "dtrain/config/keys.hpp"
#include "dtrain/optim/arena.hpp"

namespace dtrain {

struct OptimConfig {
  std::string name = "adamw";
  double lr = 0.001;
  double momentum = 0.9;
  bool nesterov = false;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double clip = 0;

  void declare(Keys& keys);
  [[nodiscard]] bool is_sgd() const { return name == "sgd"; }
};

/// SGD, Adam or AdamW with PyTorch's meanings, as one fused pass over the whole arena.
class Optimizer {
 public:
  /// One-element tensors on the device: an update reads nothing back.
  struct Outcome {
    /// Of the mean gradient, before clipping.
    at::Tensor grad_norm;
    /// False if the gradient or `must_be_finite` was not finite, and so nothing changed.
    at::Tensor applied;
  };

  /// `weights` must outlive it.
  Optimizer(OptimConfig config, const Arena& weights);

  /// Steps along `gradient_sum` ÷ `count`, clipped. Overwrites `gradient_sum`.
  Outcome update(const at::Tensor& gradient_sum, const at::Tensor& count, const at::Tensor& must_be_finite,
                 double lr);
  /// Views of all that it keeps, to save from or to load into.
  [[nodiscard]] NamedTensors state() const;

 private:
  OptimConfig config_;
  const Arena& weights_;
  /// Flat tensors, under PyTorch's names for them.
  NamedTensors moments_;
  at::Tensor steps_;
};

}  // namespace dtrain
