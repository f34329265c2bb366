#include "dtrain/train/lane_sum.hpp"

#include <ATen/ATen.h>

#include <array>
#include <cmath>

namespace dtrain {
namespace {

class FloatSum final : public LaneSum {
 public:
  explicit FloatSum(at::Tensor payload) : payload_(std::move(payload)) {}

  void begin_step() override { payload_.zero_(); }
  void end_lane() override {}
  bool fits(const Group& /*group*/) override { return true; }
  void reduce(Communicator& communicator) override { communicator.all_reduce(payload_); }

 private:
  at::Tensor payload_;
};

class ExactSum final : public LaneSum {
 public:
  ExactSum(const at::Tensor& payload, int64_t summed, int64_t lanes, int64_t& bits)
      : payload_(payload),
        values_(payload.slice(0, 0, summed)),
        slots_(payload.slice(0, summed).view(at::kInt)),
        total_(at::zeros_like(payload, at::kLong)),
        room_(62 - (std::ilogb(lanes) + 1)),
        bits_(bits) {}

  void begin_step() override {
    payload_.zero_();
    total_.zero_();
    exponent_ = kNoExponent;
    finite_ = true;
  }

  void end_lane() override {
    const auto peak = values_.abs().max().item<double>();
    finite_ &= std::isfinite(peak);
    if (finite_ && peak > 0) exponent_ = std::max<int64_t>(exponent_, std::ilogb(peak) + 1);
    if (finite_ && exponent_ + bits_ <= room_) {
      total_.slice(0, 0, values_.numel()).add_(values_.mul_(std::exp2(bits_)).round_().to(at::kLong));
    }
    values_.zero_();
  }

  bool fits(const Group& group) override {
    std::array<int64_t, 2> worst = {exponent_, finite_ ? 0 : 1};
    group.max(worst);
    finite_ = worst[1] == 0;
    unit_ = std::exp2(-bits_);
    if (!finite_) return true;
    const bool fitted = worst[0] + bits_ <= room_;
    bits_ = std::min(kMostBits, room_ - worst[0] - kHeadroom);
    return fitted;
  }

  void reduce(Communicator& communicator) override {
    // A slot's other terms are all zero, so the sum of its bit patterns is its own.
    const at::Tensor slot_total = total_.slice(0, values_.numel());
    slot_total.copy_(slots_);
    communicator.all_reduce(total_);
    slots_.copy_(slot_total);
    values_.copy_(total_.slice(0, 0, values_.numel())).mul_(finite_ ? unit_ : NAN);
  }

 private:
  static constexpr int64_t kMostBits = 32;
  static constexpr int64_t kNoExponent = -200;
  /// The next step's values may be this many bits larger before it must be run again.
  static constexpr int64_t kHeadroom = 8;

  at::Tensor payload_;
  at::Tensor values_;
  at::Tensor slots_;
  at::Tensor total_;
  /// The bits that one lane's value may fill.
  int64_t room_;
  int64_t& bits_;
  /// Every value so far is below 2 to this.
  int64_t exponent_ = kNoExponent;
  bool finite_ = true;
  double unit_ = 1;
};

}  // namespace

std::unique_ptr<LaneSum> make_float_sum(const at::Tensor& payload) {
  return std::make_unique<FloatSum>(payload);
}

std::unique_ptr<LaneSum> make_exact_sum(const at::Tensor& payload, int64_t summed, int64_t lanes,
                                        int64_t& bits) {
  return std::make_unique<ExactSum>(payload, summed, lanes, bits);
}

}  // namespace dtrain
