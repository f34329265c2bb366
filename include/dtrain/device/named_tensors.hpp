#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

namespace dtrain {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

inline void append(NamedTensors& tensors, const NamedTensors& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
}

}  // namespace dtrain
