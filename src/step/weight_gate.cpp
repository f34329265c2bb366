#include "dtrain/step/weight_gate.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/record_function.h>

#include "dtrain/core/error.hpp"
#include "dtrain/device/graph.hpp"

namespace dtrain::step {
namespace {

/// LibTorch's callbacks are plain functions.
thread_local WeightGate* active_gate = nullptr;

}  // namespace

WeightGate::WeightGate(const optim::Arena& weights, bool sees_all_reads, ForwardListener listener)
    : weights_(weights.flat()), sees_all_reads_(sees_all_reads), listener_(std::move(listener)) {
  const FlatPartition& partition = weights.share().partition;
  if (partition.is_split()) slices_ = partition.slices({.end = weights.size()});
}

void WeightGate::run(const std::function<void()>& forward) {
  needed_ = 0;
  if (!sees_all_reads_ || slices_.size() < 2) {
    need(std::ssize(slices_));
    return forward();
  }
  const auto begin = [](const at::RecordFunction& record) -> std::unique_ptr<at::ObserverContext> {
    // Threads that an operator starts inherit the callback.
    if (active_gate != nullptr) active_gate->before_operator(record.inputs());
    return nullptr;
  };
  active_gate = this;
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(begin).needsInputs(true));
  const std::exception_ptr failure = catch_exception(forward);
  at::removeCallback(handle);
  active_gate = nullptr;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  if (failure) std::rethrow_exception(failure);
  need(std::ssize(slices_));
}

void WeightGate::before_operator(std::span<const c10::IValue> inputs) {
  if (failure_ || needed_ == std::ssize(slices_)) return;
  failure_ = catch_exception([&] {
    const at::DisableRecordFunctionGuard no_callbacks;
    for (const c10::IValue& input : inputs) {
      for (const c10::IValue& value : input.isList() ? input.toListRef() : c10::ArrayRef(input)) {
        need(slices_for(value));
      }
    }
    listener_.on_progress();
  });
}

int64_t WeightGate::slices_for(const c10::IValue& value) const {
  if (!value.isTensor() || !value.toTensor().has_storage() || !value.toTensor().is_alias_of(weights_)) {
    return 0;
  }
  const at::Tensor& tensor = value.toTensor();
  const auto bytes = static_cast<int64_t>(at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset()));
  return std::ranges::lower_bound(slices_, ceil_div(bytes, sizeof(float)), {}, &Range::begin) -
         slices_.begin();
}

void WeightGate::need(int64_t slices) {
  if (slices <= needed_) return;
  needed_ = slices;
  device::outside_graph([this, slices] { listener_.on_slices_needed(slices); });
}

}  // namespace dtrain::step
