// Gives the test device CUDA's autocast rules, which cast different operators than the CPU's rules do.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

namespace dtrain::standin {
namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

/// Casts an operator's tensors and calls it. It is boxed, since LibTorch's templates take a minute to
/// compile.
template <bool Lowers>
void cast_and_call(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard only_once(c10::DispatchKey::AutocastPrivateUse1);
  for (c10::IValue& value : std::span(*stack).last(op.schema().arguments().size())) {
    if (value.isTensor()) {
      value = at::autocast::cached_cast(Lowers ? at::autocast::get_autocast_dtype(kType) : at::kFloat,
                                        value.toTensor(), kType);
    }
  }
  op.callBoxed(stack);
}

/// Registers the cast for an operator. LibTorch's lists spell the overload "pow.Scalar" as "pow, Scalar".
template <bool Lowers>
void cast_for(torch::Library& library, std::string name) {
  if (const size_t comma = name.find(", "); comma != std::string::npos) name.replace(comma, 2, ".");
  library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<cast_and_call<Lowers>>());
}

}  // namespace

// NOLINTBEGIN(misc-use-anonymous-namespace, bugprone-throwing-static-initialization): the macros' doing.
TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define DTRAIN_NAME(...) #__VA_ARGS__,
  for (const char* name : {AT_FORALL_LOWER_PRECISION_FP(DTRAIN_NAME)}) cast_for<true>(library, name);
  for (const char* name : {AT_FORALL_FP32(DTRAIN_NAME)}) cast_for<false>(library, name);
#undef DTRAIN_NAME
}
// NOLINTEND(misc-use-anonymous-namespace, bugprone-throwing-static-initialization)

}  // namespace dtrain::standin
