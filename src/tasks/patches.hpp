// Rectangles of images as tensors, so that a CUDA graph can replay a step with any of them.
#pragma once

#include <ATen/ATen.h>

#include "dtrain/loader/augment.hpp"

namespace dtrain::tasks {

/// Returns int64 [patches, 2, 2]: the range of each patch's rows, and then of its columns.
inline at::Tensor patches_as_tensor(std::span<const images::Region> patches) {
  std::vector<int64_t> edges;
  for (const images::Region& patch : patches) {
    edges.insert(edges.end(), {patch.top, patch.bottom(), patch.left, patch.right()});
  }
  return at::tensor(edges).view({std::ssize(patches), 2, 2});
}

/// Returns a mask that is true within the patches, and broadcasts to the batch `images`. That batch has its
/// rows on `row_axis` and its columns on the next axis. There is one patch for each image, or one for all.
inline at::Tensor patch_mask(const at::Tensor& patches, const at::Tensor& images, int64_t row_axis) {
  const auto within = [&](int64_t side) {
    const at::Tensor range = patches.select(1, side);
    const at::Tensor places = at::arange(images.size(row_axis + side), patches.options());
    std::vector<int64_t> shape(images.dim(), 1);
    shape[0] = patches.size(0);
    shape[row_axis + side] = places.size(0);
    return ((places >= range.slice(1, 0, 1)) & (places < range.slice(1, 1, 2))).view(shape);
  };
  return within(0) & within(1);
}

}  // namespace dtrain::tasks
