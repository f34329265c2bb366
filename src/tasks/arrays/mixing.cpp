#include "mixing.hpp"

#include "dtrain/loader/mixup.hpp"
#include "tasks/patches.hpp"

namespace dtrain::tasks {
namespace {

/// A run of a batch's samples, and the run of those that come before them. Views save rolling the batch.
struct Pairing {
  int64_t first;
  int64_t first_previous;
  int64_t count;

  [[nodiscard]] at::Tensor own(const at::Tensor& batch) const { return batch.narrow(0, first, count); }
  [[nodiscard]] at::Tensor previous(const at::Tensor& batch) const {
    return batch.narrow(0, first_previous, count);
  }
};

/// The last sample counts as the one before the first.
std::vector<Pairing> pairings(int64_t samples) {
  std::vector<Pairing> parts = {{.first = 0, .first_previous = samples - 1, .count = 1}};
  if (samples > 1) parts.push_back({.first = 1, .first_previous = 0, .count = samples - 1});
  return parts;
}

}  // namespace

std::vector<at::Tensor> Mixing::draw(RandomKey epoch, std::span<const int64_t> positions) const {
  // A batch is known by its first sample, which is the same on any number of ranks.
  const RandomKey batch = epoch.with("cutmix").with(positions.front());
  const bool cuts = mixup == 0 || (cutmix > 0 && RandomGenerator(batch.with("choice")).below(2) == 1);
  std::vector<float> blends(positions.size(), 1);
  for (size_t i = 0; !cuts && i < positions.size(); ++i) {
    blends[i] = loader::mixup_lambda(mixup, epoch.with("mixup").with(positions[i]));
  }
  if (cutmix == 0) return {at::tensor(blends)};

  const images::Region patch = cuts ? loader::cutmix_patch(cutmix, image, batch) : images::Region();
  const double kept = 1 - (static_cast<double>(patch.size.bytes()) / static_cast<double>(image.bytes()));
  const std::vector<float> shares = cuts ? std::vector(positions.size(), static_cast<float>(kept)) : blends;
  return {patches_as_tensor({&patch, 1}), at::tensor(blends), at::tensor(shares)};
}

at::Tensor Mixing::apply(const at::Tensor& inputs, int64_t row_axis,
                         std::span<const at::Tensor> drawn) const {
  drawn = drawn.last(cutmix > 0 ? 3 : 1);
  at::Tensor mixed = at::empty_like(inputs);
  // A GPU replays the same kernels for every batch, but a CPU can look at the patch, and do only what it
  // needs.
  if (cutmix > 0 && inputs.is_cpu()) {
    const int64_t* edges = drawn[0].const_data_ptr<int64_t>();
    const auto patch_of = [&](const at::Tensor& batch) {
      return batch.slice(row_axis, edges[0], edges[1]).slice(row_axis + 1, edges[2], edges[3]);
    };
    if (mixup == 0 || patch_of(inputs).numel() > 0) {
      mixed.copy_(inputs);
      for (const Pairing& part : pairings(inputs.size(0))) {
        part.own(patch_of(mixed)).copy_(part.previous(patch_of(inputs)));
      }
      return mixed;
    }
  }
  std::vector<int64_t> by_sample(inputs.dim(), 1);
  by_sample[0] = inputs.size(0);
  const at::Tensor blends = drawn[cutmix > 0 ? 1 : 0].view(by_sample);
  const at::Tensor pasted =
      cutmix > 0 && !inputs.is_cpu() ? patch_mask(drawn[0], inputs, row_axis) : at::Tensor();
  for (const Pairing& part : pairings(inputs.size(0))) {
    at::Tensor out = part.own(mixed);
    if (mixup > 0) at::lerp_out(out, part.previous(inputs), part.own(inputs), part.own(blends));
    if (pasted.defined()) {
      at::where_out(out, pasted, part.previous(inputs), mixup > 0 ? out : part.own(inputs));
    }
  }
  return mixed;
}

}  // namespace dtrain::tasks
