// The test device's operators. Each checks where its tensors are, and runs the CPU's kernel on their memory.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/device/gpu.hpp"
#include "graphs.hpp"
#include "runtime.hpp"
#include "script.hpp"

namespace dtrain::standin {
namespace {

using at::Tensor;
using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

Tensor empty(at::IntArrayRef size, optional<at::ScalarType> type, optional<at::Layout> /*layout*/,
             optional<at::Device> device, optional<bool> /*pinned*/, optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, device_memory(), kKeys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, optional<at::ScalarType> type,
                     optional<at::Layout> /*layout*/, optional<at::Device> device,
                     optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, device_memory(), kKeys, c10::dtype_or_default(type));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): ATen sets the signature.
const Tensor& resized(const Tensor& self, at::IntArrayRef size, optional<at::MemoryFormat> format) {
  if (self.sizes() == size && !format) return self;
  if (c10::multiply_integers(size) > self.numel()) {
    if (self.numel() > 0) throw Error("test device: it cannot yet grow a tensor that has values.");
    self.unsafeGetTensorImpl()->set_storage_keep_dtype(at::empty(size, self.options()).storage());
    self.unsafeGetTensorImpl()->set_storage_offset(0);
  }
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  self.unsafeGetTensorImpl()->empty_tensor_restride(format.value_or(at::MemoryFormat::Contiguous));
  return self;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

/// Returns a CPU tensor over a device tensor's memory, and records that the latest kernel uses that memory.
Tensor borrowed(const Tensor& tensor, bool writes) {
  const size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  use_memory({static_cast<std::byte*>(tensor.data_ptr()), bytes}, writes);
  if (bytes == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (from.is_cpu()) forbid_in_capture("a copy from the host");
  begin_kernel(from.is_cpu() ? "an upload" : "aten::copy_");
  if (to.is_cpu()) stall("read", "a copy to the host", current_stream());
  if (from.is_cpu()) {
    write_trace("upload", fmt::format("{} {} on stream {}", c10::toString(from.scalar_type()),
                                      shape_text(from.sizes()), current_stream()));
    if (!non_blocking || !is_pinned(from.storage().data())) {
      stall("wait", "a copy from the host", current_stream());
    }
  }
  const Tensor source = from.is_cpu() ? from : borrowed(from, /*writes=*/false);
  const Tensor target = to.is_cpu() ? to : borrowed(to, /*writes=*/true);
  target.copy_(source);
  record_work([source, target] { target.copy_(source); });
  if (from.is_cpu() && to.dim() == 0 && to.scalar_type() == at::kFloat) {
    record_lr_address(target.data_ptr<float>());
  }
  return to;
}

/// Applies `change` to each tensor in a value.
c10::IValue with_tensors(const c10::IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  const c10::List<c10::IValue> list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) {
    const c10::IValue& element = list.get(i);
    if (element.isTensor() && element.toTensor().defined()) list.set(i, change(element.toTensor()));
  }
  return list;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// BatchNorm's schema does not say that it writes its running statistics.
bool may_write(const c10::Argument& argument) {
  return is_written(argument) || argument.name().starts_with("running_");
}

/// Whether the operator reads a value back from the device, which on a GPU would make the host wait.
bool reads_back(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (op.schema().name() != "aten::index" && op.schema().name() != "aten::_index_put_impl_") {
    return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  }
  bool by_mask = false;
  with_tensors(arguments[1], [&](const Tensor& index) {
    by_mask |= index.scalar_type() == at::kBool;
    return index;
  });
  return by_mask;
}

/// The fault out_of_memory_in_a_lane fires halfway through an eager backward pass of the training loop, and
/// out_of_memory_in_validation fires when a classifier is scored.
void inject_out_of_memory(std::string_view name) {
  const bool in_lane = name == "aten::convolution_backward" && is_timing() && !is_capturing();
  const bool lacks = (in_lane && fault_fires("out_of_memory_in_a_lane")) ||
                     (name == "aten::gather" && fault_fires("out_of_memory_in_validation"));
  TORCH_CHECK_WITH(OutOfMemoryError, !lacks, "CUDA out of memory, says the test device.");
}

/// Replays a captured operator. `places` are where its results go: first the outputs that it resized, which
/// are `grown`, and then the tensors that it created.
void replay_on_the_cpu(const c10::OperatorHandle& op, c10::Stack stack, const std::vector<Tensor>& grown,
                       const std::vector<Tensor>& places) {
  // The CPU's kernel may call other operators, which autograd must not record during a replay.
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  auto place = places.begin();
  for (const Tensor& result : grown) (place++)->copy_(result);
  for (size_t i = 0; i < stack.size(); ++i) {
    if (is_written(op.schema().returns()[i])) continue;
    with_tensors(stack[i], [&](const Tensor& result) { return (place++)->copy_(result); });
  }
}

void on_the_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::vector<c10::IValue> given(stack->end() - std::ssize(schema.arguments()), stack->end());
  stack->resize(stack->size() - given.size());
  begin_kernel(schema.name());
  inject_out_of_memory(schema.name());
  if (schema.name() == "aten::convolution") {
    write_trace("cudnn", at::globalContext().benchmarkCuDNN() ? "tuned" : "untuned");
  }
  if (schema.name().starts_with("aten::_ctc_loss")) {
    // CUDA's kernels for this operator upload the lengths from memory that is not pinned, so the host waits.
    stall("wait", schema.name(), current_stream());
  } else if (reads_back(op, given)) {
    stall("read", schema.name(), current_stream());
  }

  c10::Device device(kDevice);
  c10::Stack lent;
  for (size_t i = 0; i < given.size(); ++i) {
    lent.push_back(
        given[i].isDevice() ? c10::Device(c10::kCPU) : with_tensors(given[i], [&](const Tensor& tensor) {
          if (tensor.is_cpu() && tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
          check_device(device = tensor.device(), schema.name());
          return borrowed(tensor, may_write(schema.arguments()[i]));
        }));
  }
  c10::Stack results = lent;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &results);

  std::vector<Tensor> places;
  const auto keep = [&](const Tensor& result, const Tensor& place) {
    places.push_back(borrowed(place, /*writes=*/true).copy_(result));
    return place;
  };
  std::vector<c10::IValue> written;
  std::vector<Tensor> grown;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!is_written(schema.arguments()[i])) continue;
    written.push_back(given[i]);
    // An output that was passed in empty has been resized by the CPU's kernel.
    if (given[i].isTensor() && given[i].toTensor().numel() == 0) {
      keep(grown.emplace_back(lent[i].toTensor()),
           resized(given[i].toTensor(), lent[i].toTensor().sizes(), std::nullopt));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    stack->push_back(
        is_written(schema.returns()[i]) ? written.at(i) : with_tensors(results[i], [&](const Tensor& result) {
          return keep(result, at::empty_like(result, at::device(device)));
        }));
  }
  if (is_capturing()) record_work([op, lent, grown, places] { replay_on_the_cpu(op, lent, grown, places); });
  // The fault planted_read reads a value back in every linear layer, as a careless line in a model would.
  if (schema.name() == "aten::addmm" && fault_fires("planted_read")) stack->back().toTensor().max().item();
}

}  // namespace

// NOLINTBEGIN(misc-use-anonymous-namespace, bugprone-throwing-static-initialization): the macros' doing.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resized);
  library.impl("_copy_from", copy_from);
  library.impl("_has_compatible_shallow_copy_type", [](const Tensor&, const Tensor&) { return true; });
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  // Without a registration, these operators would look for a device-specific kernel, or be decomposed.
  for (const char* name : {"convolution", "convolution_backward", "mse_loss", "native_layer_norm"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<on_the_cpu>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<on_the_cpu>());
}
// NOLINTEND(misc-use-anonymous-namespace, bugprone-throwing-static-initialization)

}  // namespace dtrain::standin

void dtrain::device::gpu::launch(std::string_view name, const KernelMemory& memory,
                                 const std::function<void(void*)>& kernel) {
  dtrain::standin::begin_kernel(name);
  for (const bool writes : {false, true}) {
    for (const at::Tensor& tensor : writes ? memory.writes : memory.reads) {
      if (!tensor.defined()) continue;
      dtrain::standin::check_device(tensor.device(), name);
      dtrain::standin::borrowed(tensor, writes);
    }
  }
  kernel(nullptr);
  dtrain::standin::record_work([kernel] { kernel(nullptr); });
}
