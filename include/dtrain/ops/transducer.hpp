#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace dtrain::ops {

struct TransducerTargets {
  /// Each sample's tokens as int64 [batch, longest], on the device. No token is 0, which is the blank.
  at::Tensor labels;
  /// Each sample's number of frames, and of tokens.
  std::vector<int64_t> frames;
  std::vector<int64_t> counts;
};

/// Returns each sample's transducer loss (Graves 2012) in fp32, where the logits at frame t after u tokens
/// are linear(tanh(encoded[t] + predicted[u]), weight, bias). `encoded` is [batch, frames, width], and
/// `predicted` is [batch, longest + 1, width]. A sample with tokens and no frames has an infinite loss.
///
/// The logits exist only for a few frames at a time, and backward computes them again. Padding costs no work.
at::Tensor transducer_loss(const at::Tensor& encoded, const at::Tensor& predicted, const at::Tensor& weight,
                           const at::Tensor& bias, const TransducerTargets& targets);

}  // namespace dtrain::ops
