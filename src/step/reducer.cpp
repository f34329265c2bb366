#include "dtrain/step/reducer.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/core/units.hpp"
#include "dtrain/ops/reductions.hpp"

namespace dtrain::step {
namespace {

class FloatReducer final : public GradientReducer {
 public:
  FloatReducer(ReduceBuffer buffer, comm::GradientSlices slices, FlatPartition partition, bool as_bf16,
               comm::Communicator& communicator)
      : buffer_(std::move(buffer)),
        slices_(std::move(slices)),
        partition_(std::move(partition)),
        bf16_gradients_(as_bf16 ? at::zeros_like(buffer_.gradients, at::kBFloat16) : at::Tensor()),
        communicator_(communicator) {}

  void begin_step() override {
    slices_.begin_step();
    sending_seconds_ = 0;
  }

  void send_slice() override {
    if (const auto slice = slices_.next()) send(*slice);
  }

  void poll() override {
    const Stopwatch watch;
    communicator_.poll();
    sending_seconds_ += watch.seconds();
  }

  void end_lane() override {}

  // Sends the slices that are left: those held up by an unused parameter, or all on a rank with no samples.
  double end_lanes() override {
    while (const auto slice = slices_.next()) send(*slice);
    return sending_seconds_;
  }

  bool fits() override { return true; }

  void reduce() override {
    // Counts and statistics always travel in fp32, to all ranks. Where they can, they share the last slice's
    // message.
    const bool is_apart = bf16_gradients_.defined() || partition_.is_split();
    if (is_apart) send(slices_.last());
    communicator_.start_all_reduce(
        buffer_.all.slice(0, 0, buffer_.head.numel() + (is_apart ? 0 : slices_.last().end)));
    communicator_.wait();
    if (!bf16_gradients_.defined()) return;
    for (const FlatPartition::Piece& piece : partition_.own({.end = bf16_gradients_.numel()})) {
      part_of(buffer_.gradients, piece.flat).copy_(part_of(bf16_gradients_, piece.flat));
    }
  }

 private:
  void send(Range slice) {
    const Stopwatch watch;
    at::Tensor values = part_of(buffer_.gradients, slice);
    if (bf16_gradients_.defined()) values = part_of(bf16_gradients_, slice).copy_(values);
    partition_.is_split() ? communicator_.start_reduce_scatter(values)
                          : communicator_.start_all_reduce(values);
    sending_seconds_ += watch.seconds();
  }

  ReduceBuffer buffer_;
  comm::GradientSlices slices_;
  FlatPartition partition_;
  /// The copy of the gradients that is summed under reduce.precision bf16; otherwise undefined.
  at::Tensor bf16_gradients_;
  comm::Communicator& communicator_;
  double sending_seconds_ = 0;
};

/// Sends nothing until all ranks know that their values fit in fixed point, so it cannot overlap backward.
class ExactReducer final : public GradientReducer {
 public:
  ExactReducer(ReduceBuffer buffer, FlatPartition partition, int64_t& bits, comm::Communicator& communicator,
               const mpi::Group& group)
      : buffer_(std::move(buffer)),
        partition_(std::move(partition)),
        total_(at::zeros_like(buffer_.all, at::kLong)),
        summed_total_(total_.slice(0, total_.numel() - buffer_.summed.numel())),
        peak_(at::zeros({}, buffer_.all.options())),
        lane_bits_(62 - (std::ilogb(buffer_.slots.size(0)) + 1)),
        bits_(bits),
        communicator_(communicator),
        group_(group) {}

  void begin_step() override {
    // Once the last step's all-reduce has ended, a long wait in `fits` can only be caused by this rank's GPU.
    communicator_.synchronize();
    total_.zero_();
    peak_.zero_();
  }

  void send_slice() override {}
  void poll() override {}

  // Values that overflow leave garbage in the total, which `fits` then detects.
  void end_lane() override { ops::add_fixed_point(buffer_.summed, bits_, summed_total_, peak_); }

  double end_lanes() override { return 0; }

  bool fits() override {
    communicator_.synchronize(/*needs_others=*/false);
    const auto peak = peak_.item<double>();
    const bool finite = std::isfinite(peak);
    // `worst[0]` is an exponent that bounds every value, and `worst[1]` is 1 if any value is not finite.
    std::array<int64_t, 2> worst = {finite && peak > 0 ? std::ilogb(peak) + 1 : kNoExponent, finite ? 0 : 1};
    group_.all_reduce_max(worst);
    unit_ = worst[1] == 0 ? std::exp2(-bits_) : NAN;
    if (worst[1] != 0) return true;
    const bool fitted = worst[0] + bits_ <= lane_bits_;
    bits_ = std::min(kMaxBits, lane_bits_ - worst[0] - kHeadroom);
    return fitted;
  }

  void reduce() override {
    // Only one rank writes each slot, so an integer sum of the slots' bit patterns preserves their floats.
    const at::Tensor slots = buffer_.slots.flatten().view(at::kInt);
    const at::Tensor slot_total = total_.slice(0, 0, slots.numel());
    slot_total.copy_(slots);
    if (partition_.is_split()) {
      const int64_t head = buffer_.head.numel();
      communicator_.start_all_reduce(total_.slice(0, 0, head));
      for (const Range slice : partition_.slices({.end = buffer_.gradients.numel()})) {
        communicator_.start_reduce_scatter(part_of(total_, slice.moved_by(head)));
      }
    } else {
      communicator_.start_all_reduce(total_);
    }
    communicator_.wait();
    slots.copy_(slot_total);
    buffer_.summed.copy_(summed_total_).mul_(unit_);
  }

 private:
  static constexpr int64_t kMaxBits = 32;
  static constexpr int64_t kNoExponent = -200;
  /// The next step's values may be this many bits larger than this step's without forcing a rerun.
  static constexpr int64_t kHeadroom = 8;

  ReduceBuffer buffer_;
  FlatPartition partition_;
  at::Tensor total_;
  at::Tensor summed_total_;
  /// The largest magnitude of any value in this rank's lanes so far, or NaN.
  at::Tensor peak_;
  /// The number of bits that one lane's value may use, so that the sum of all lanes cannot overflow.
  int64_t lane_bits_;
  int64_t& bits_;
  comm::Communicator& communicator_;
  const mpi::Group& group_;
  /// The value of the fixed point's lowest bit, or NaN if a value was not finite.
  double unit_ = 1;
};

}  // namespace

ReduceBuffer::ReduceBuffer(int64_t lanes, int64_t slot_size, const optim::Arena& statistics,
                           const optim::Arena& weights) {
  const int64_t all_slots = optim::Arena::aligned(lanes * slot_size);
  all = at::zeros({all_slots + statistics.size() + weights.size()}, weights.flat().options());
  slots = all.slice(0, 0, lanes * slot_size).view({lanes, slot_size});
  summed = all.slice(0, all_slots);
  head = all.slice(0, 0, all_slots + statistics.size());
  statistics_change = summed.slice(0, 0, statistics.size());
  gradients = summed.slice(0, statistics.size());
}

std::unique_ptr<GradientReducer> make_float_reducer(const ReduceBuffer& buffer,
                                                    const comm::GradientSlices& slices,
                                                    const FlatPartition& partition, bool as_bf16,
                                                    comm::Communicator& communicator) {
  return std::make_unique<FloatReducer>(buffer, slices, partition, as_bf16, communicator);
}

std::unique_ptr<GradientReducer> make_exact_reducer(const ReduceBuffer& buffer,
                                                    const FlatPartition& partition, int64_t& bits,
                                                    comm::Communicator& communicator,
                                                    const mpi::Group& group) {
  return std::make_unique<ExactReducer>(buffer, partition, bits, communicator, group);
}

}  // namespace dtrain::step
