#include <ATen/ATen.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <cmath>

#include "dtrain/comm/slices.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/train/lane_sum.hpp"

namespace dtrain {
namespace {

/// An ordinary hook would fire before the gradient has reached the arena.
class AfterAccumulation final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit AfterAccumulation(std::function<void()> action) : action_(std::move(action)) {}
  void operator()(const at::Tensor& /*parameter*/) override { action_(); }

 private:
  std::function<void()> action_;
};

class FloatSum final : public LaneSum {
 public:
  FloatSum(Payload payload, const Arena& weights, int64_t least, bool halved, Communicator& communicator)
      : payload_(std::move(payload)),
        weights_(weights),
        slices_(weights.ranges(), weights.size(), least),
        halves_(halved ? at::zeros_like(payload_.gradients, at::kBFloat16) : at::Tensor()),
        communicator_(communicator) {
    for (size_t i = 0; slices_.count() > 1 && i < weights.tensors().size(); ++i) {
      torch::autograd::impl::set_post_acc_grad_hooks(
          weights.tensors()[i].second, std::make_unique<AfterAccumulation>([this, i] { accumulated(i); }));
    }
  }

  FloatSum(const FloatSum&) = delete;
  FloatSum& operator=(const FloatSum&) = delete;

  ~FloatSum() override {
    for (const auto& [name, tensor] : weights_.tensors()) {
      torch::autograd::impl::set_post_acc_grad_hooks(tensor, nullptr);
    }
  }

  void begin_step() override {
    payload_.all.zero_();
    slices_.begin_step();
    sending_seconds_ = 0;
  }

  void backward(const at::Tensor& loss, bool last, const OnFinal& on_final) override {
    unsent_ = {.begin = 0, .end = weights_.size()};
    on_final_ = last ? &on_final : nullptr;
    const std::exception_ptr failure = attempt([&] { loss.backward(); });
    on_final_ = nullptr;
    if (failure) std::rethrow_exception(failure);
    on_final(unsent_);
  }

  void end_lane() override {}

  // Those that a parameter held up by getting no gradient; or all, on a rank with no samples.
  double end_lanes() override {
    while (const auto slice = slices_.take()) send(*slice);
    return sending_seconds_;
  }

  bool fits() override { return true; }

  void reduce() override {
    const int64_t head = payload_.all.numel() - payload_.gradients.numel();
    if (halves_.defined()) send(slices_.last());
    // Counts and statistics are never halved. Otherwise they share the last slice's message.
    communicator_.start(payload_.all.slice(0, 0, head + (halves_.defined() ? 0 : slices_.last().end)));
    communicator_.join();
    if (halves_.defined()) payload_.gradients.copy_(halves_);
  }

 private:
  void accumulated(size_t tensor) {
    if (on_final_ == nullptr) return;
    slices_.mark_final(tensor);
    while (const auto slice = slices_.take_final()) {
      (*on_final_)(*slice);
      unsent_.end = slice->begin;
      send(*slice);
    }
    const Stopwatch watch;
    communicator_.advance();
    sending_seconds_ += watch.seconds();
  }

  void send(Range slice) {
    const Stopwatch watch;
    const at::Tensor values = payload_.gradients.slice(0, slice.begin, slice.end);
    communicator_.start(halves_.defined() ? halves_.slice(0, slice.begin, slice.end).copy_(values) : values);
    sending_seconds_ += watch.seconds();
  }

  Payload payload_;
  const Arena& weights_;
  Slices slices_;
  /// The gradients as they travel, if that is in bf16.
  at::Tensor halves_;
  Communicator& communicator_;
  /// Set during the last lane's backward pass.
  const OnFinal* on_final_ = nullptr;
  Range unsent_;
  double sending_seconds_ = 0;
};

}  // namespace

std::unique_ptr<LaneSum> make_float_sum(const Payload& payload, const Arena& weights,
                                        const ReduceConfig& config, Communicator& communicator,
                                        const Group& group) {
  const bool alone = group.size() == 1;
  const auto least = static_cast<int64_t>(std::ceil(config.slice_mb * 1e6 / sizeof(float)));
  return std::make_unique<FloatSum>(payload, weights, alone ? weights.size() + 1 : least,
                                    !alone && config.precision == "bf16", communicator);
}

}  // namespace dtrain
