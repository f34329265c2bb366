#pragma once

#include <ATen/core/Tensor.h>

#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

namespace dtrain {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

inline void append(NamedTensors& tensors, const NamedTensors& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
}

inline std::vector<std::string> names_of(const NamedTensors& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

/// Prefixes each tensor's name with an HDF5 group of the checkpoint: "bias" becomes "model/bias".
inline NamedTensors in_group(const std::string& group, NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) name.insert(0, group + "/");
  return tensors;
}

/// Drops repeats, so that a tensor with several names (a tied weight) keeps only its first.
inline NamedTensors distinct(const NamedTensors& tensors) {
  std::set<const void*> seen;
  NamedTensors firsts;
  for (const auto& named : tensors) {
    if (seen.insert(named.second.unsafeGetTensorImpl()).second) firsts.push_back(named);
  }
  return firsts;
}

/// Whether a weight has several rows and several columns, once all its axes but the first are flattened.
inline bool is_matrix(const at::Tensor& weight) {
  return weight.dim() >= 2 && weight.size(0) > 1 && weight.numel() > weight.size(0);
}

/// A view of a range of a tensor's first axis.
inline at::Tensor part_of(const at::Tensor& tensor, Range range) {
  return tensor.narrow(0, range.begin, range.size());
}

/// The raw bytes of a tensor, which must be on the host and have no gaps between its elements.
inline std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

}  // namespace dtrain
