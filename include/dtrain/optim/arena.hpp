#pragma once

#include "dtrain/device/stateful.hpp"
#include "dtrain/ops/share.hpp"

namespace dtrain::optim {

/// Float tensors that are stored end to end in one flat tensor, so that one kernel or one all-reduce covers
/// them all. Each starts on a 64-byte boundary and keeps its strides. The gaps hold zeros.
class Arena {
 public:
  static constexpr int64_t kAlignment = 64 / int64_t{sizeof(float)};

  /// Each tensor starts at a multiple of `alignment` floats, and the size is a multiple of `grain`.
  struct Layout {
    int64_t alignment;
    int64_t grain;
  };

  /// Moves the tensors' values into the arena, on `device`, and points the tensors at them there.
  Arena(const NamedTensors& tensors, c10::Device device,
        Layout layout = {.alignment = kAlignment, .grain = 1});

  /// Rounds a number of floats up to the next 64-byte boundary. Kernels take different code paths for
  /// different alignments, which would change the last bits of results.
  static int64_t aligned(int64_t floats) { return round_up(floats, kAlignment); }

  [[nodiscard]] const NamedTensors& tensors() const { return tensors_; }
  [[nodiscard]] const at::Tensor& flat() const { return flat_; }
  [[nodiscard]] int64_t size() const { return flat_.numel(); }
  /// The size without the zeros that round it up to the grain.
  [[nodiscard]] int64_t used_size() const { return offsets_.back(); }
  /// Splits another flat tensor of this size into the same shapes, as for gradients or optimizer state.
  [[nodiscard]] NamedTensors views_of(const at::Tensor& flat) const;
  /// The position in `flat()` of each tensor that has at least `min_dims` dimensions, with the gap after it.
  [[nodiscard]] std::vector<Range> ranges(int64_t min_dims = 0) const;

  /// The part of the arena that this rank updates. Until it is set, that is all of it.
  [[nodiscard]] const ops::Share& share() const { return share_; }
  void set_share(ops::Share share) { share_ = std::move(share); }
  /// Returns the entry of a checkpoint that is shaped like tensor `index`. `own` holds this rank's pieces of
  /// that tensor's range, end to end.
  [[nodiscard]] device::StateTensor state_of(size_t index, std::string path, const at::Tensor& own) const;
  /// Returns such an entry in `group` for each tensor. `own` holds this rank's pieces of the whole arena.
  [[nodiscard]] device::StateDict state_of(const std::string& group, const at::Tensor& own) const;
  /// Returns the entry of tensor `index` itself.
  [[nodiscard]] device::StateTensor state_of_values(size_t index, std::string path) const;

 private:
  [[nodiscard]] Range values_of(size_t index) const {
    return Range{.end = tensors_[index].second.numel()}.moved_by(offsets_[index]);
  }

  NamedTensors tensors_;
  /// Where each tensor begins, and then where the last one's gap ends.
  std::vector<int64_t> offsets_ = {0};
  at::Tensor flat_;
  ops::Share share_;
};

}  // namespace dtrain::optim
