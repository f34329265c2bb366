#include "dtrain/step/profile.hpp"

#include <ATen/ATen.h>
#include <ATen/SequenceNumber.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/ops/ops.hpp"
#include "dtrain/ops/record.hpp"

namespace dtrain::step {
namespace {

void finish_queued_work(const device::Device& device) {
  if (device.is_gpu()) device::compute_stream(device.torch).synchronize();
}

/// Turns "layers.3.linear1.weight" into "layers.*.linear1".
std::string layer_pattern(std::string_view parameter) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(parameter, ".")) {
    parts.emplace_back(parse_integer(part) ? "*" : part);
  }
  if (parts.size() > 1 && parts.back() == "weight") parts.pop_back();
  return join(parts, ".");
}

/// Returns the multiply-adds of an operator that has ended, whose factors are `inputs[first]` and the next.
double multiply_adds(const at::RecordFunction& record, std::span<const c10::IValue> inputs, size_t first) {
  const std::string_view name = record.name();
  if (name == ops::RecordedMultiply::kName) return static_cast<double>(inputs[2].toInt());
  const at::Tensor& a = inputs[first].toTensor();
  const at::Tensor& b = inputs[first + 1].toTensor();
  if (name == "aten::scaled_dot_product_attention") return static_cast<double>(2 * a.numel() * b.size(-2));
  if (name != "aten::convolution") return static_cast<double>(a.numel() * b.size(-1));
  const bool is_transposed = inputs[6].toBool();
  if (record.outputs().empty()) return 0;
  const int64_t filter = b.numel() / b.size(0);
  return static_cast<double>((is_transposed ? a : record.outputs().front().toTensor()).numel() * filter);
}

/// Follows a pass through LibTorch's callbacks. Forward and backward never run at once, so it needs no lock.
class Profiler {
 public:
  Profiler(const NamedTensors& parameters, const device::Device& device) : device_(device) {
    for (const auto& [name, tensor] : parameters) {
      if (is_matrix(tensor)) layer_at_[tensor.const_data_ptr()] = &seconds_[layer_pattern(name)];
    }
  }

  /// An operator that takes a weight begins that weight's layer. A node of backward belongs to the layer that
  /// was running when the node was made, which its sequence number tells.
  void begin(const at::RecordFunction& record) {
    if (record.scope() == at::RecordScope::BACKWARD_FUNCTION) {
      in_backward_ = true;
      const auto after = layer_from_.upper_bound({record.forwardThreadId(), record.seqNr()});
      if (record.seqNr() >= 0 && after != layer_from_.begin()) switch_to(std::prev(after)->second);
      return;
    }
    if (const auto first = first_factor(record); first && counted_ == nullptr && !in_backward_) {
      counted_ = &record;
      first_ = *first;
      // The record no longer has its inputs at the end of the call.
      inputs_.assign(record.inputs().begin(), record.inputs().end());
    }
    for (const c10::IValue& input : record.inputs()) {
      if (!input.isTensor() || !input.toTensor().defined() || !input.toTensor().has_storage()) continue;
      const auto layer = layer_at_.find(input.toTensor().const_data_ptr());
      if (layer == layer_at_.end()) continue;
      layer_from_[{at::RecordFunction::currentThreadId(), at::sequence_number::peek()}] = layer->second;
      switch_to(layer->second);
    }
  }

  void end(const at::RecordFunction& record) {
    if (counted_ != &record) return;
    counted_ = nullptr;
    // Backward repeats a multiply once for each factor that needs a gradient.
    double passes = 1;
    for (const size_t factor : {first_, first_ + 1}) {
      passes += inputs_[factor].toTensor().requires_grad() ? 1 : 0;
    }
    flops_ += 2 * passes * multiply_adds(record, inputs_, first_);
    inputs_.clear();
  }

  PassProfile finish() {
    switch_to(nullptr);
    PassProfile profile{.flops = flops_, .layers = {seconds_.begin(), seconds_.end()}};
    std::ranges::stable_sort(profile.layers, std::greater(), [](const auto& layer) { return layer.second; });
    return profile;
  }

 private:
  /// For an operator that multiplies, returns the place of the first of its two factors among its inputs.
  static std::optional<size_t> first_factor(const at::RecordFunction& record) {
    static const std::map<std::string_view, size_t> places = {{ops::RecordedMultiply::kName, 0},
                                                              {"aten::mm", 0},
                                                              {"aten::bmm", 0},
                                                              {"aten::addmm", 1},
                                                              {"aten::baddbmm", 1},
                                                              {"aten::convolution", 0},
                                                              {"aten::scaled_dot_product_attention", 0}};
    const auto found = places.find(record.name());
    return found == places.end() ? std::nullopt : std::optional(found->second);
  }

  void switch_to(double* layer) {
    if (layer == current_) return;
    finish_queued_work(device_);
    const double seconds = watch_.lap();
    if (current_ != nullptr) *current_ += seconds;
    current_ = layer;
  }

  const device::Device& device_;
  std::map<std::string, double> seconds_;
  /// The entries of `seconds_` by a weight's address, and by the thread and the first sequence number of a
  /// use.
  std::map<const void*, double*> layer_at_;
  std::map<std::pair<uint64_t, int64_t>, double*> layer_from_;
  double* current_ = nullptr;
  Stopwatch watch_;
  bool in_backward_ = false;

  /// The outermost multiply that is running, within which no other counts.
  const at::RecordFunction* counted_ = nullptr;
  std::vector<c10::IValue> inputs_;
  size_t first_ = 0;
  double flops_ = 0;
};

/// LibTorch's callbacks are plain functions.
Profiler* active_profiler = nullptr;

struct MultiplySpeed {
  double seconds = 0;
  double flops = 0;
};

/// Times the fastest of a few multiplies of `rows` rows by a square matrix.
MultiplySpeed time_multiplies(const device::Device& device, int64_t rows, int64_t width) {
  constexpr int kTries = 5;
  const at::NoGradGuard no_grad;
  const device::Autocast autocast(device);
  const auto options = at::device(device.torch).dtype(device::Autocast::matmul_dtype(device.torch));
  const at::Tensor x = at::full({rows, width}, 0.5, options);
  const at::Tensor weight = at::full({width, width}, 0.5, options);
  double fastest = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    fastest = std::min({fastest, time_on_device(device, [&] { at::mm(x, weight); }),
                        time_on_device(device, [&] { ops::linear(x, weight, {}); })});
  }
  return {.seconds = fastest, .flops = static_cast<double>(2 * rows * width * width) / fastest};
}

}  // namespace

PassProfile profile_pass(const NamedTensors& parameters, const device::Device& device,
                         const std::function<void()>& pass) {
  Profiler profiler(parameters, device);
  active_profiler = &profiler;
  const auto begin = [](const at::RecordFunction& record) -> std::unique_ptr<at::ObserverContext> {
    active_profiler->begin(record);
    return nullptr;
  };
  const auto end = [](const at::RecordFunction& record, at::ObserverContext* /*unused*/) {
    active_profiler->end(record);
  };
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end).needsInputs(true).needsOutputs(true));
  const std::exception_ptr failure = catch_exception(pass);
  at::removeCallback(handle);
  active_profiler = nullptr;
  if (failure) std::rethrow_exception(failure);
  return profiler.finish();
}

double time_on_device(const device::Device& device, const std::function<void()>& work) {
  finish_queued_work(device);
  const Stopwatch watch;
  work();
  finish_queued_work(device);
  return watch.seconds();
}

double measure_peak_flops(const device::Device& device) {
  // On CPUs the weight is one that dtrain's own kernel takes, which may be faster than LibTorch's.
  if (!device.is_gpu()) return time_multiplies(device, 1024 * device.threads, 512).flops;
  // A GPU needs large matrices to reach its peak, but one that is slow at small ones must not stall the run.
  constexpr double kSlowSeconds = 0.005;
  MultiplySpeed speed;
  for (int64_t width = 256; width <= 4096 && speed.seconds < kSlowSeconds; width *= 2) {
    speed = time_multiplies(device, width, width);
  }
  return speed.flops;
}

}  // namespace dtrain::step
