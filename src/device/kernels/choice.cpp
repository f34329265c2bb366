#include <cstdlib>
#include <string>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/device/kernels.hpp"

namespace dtrain::kernels {
namespace {

const Kernels* choose() {
  const char* variable = std::getenv("DTRAIN_KERNELS");
  const std::string wanted = variable == nullptr ? "" : variable;
  // Without wide vectors, ATen's own BLAS is the faster.
  if (wanted.empty()) return supported(0) == &portable_kernels ? nullptr : supported(0);
  if (wanted == "aten") return nullptr;
  std::string names;
  for (int i = 0; supported(i) != nullptr; ++i) {
    if (wanted == supported(i)->name) return supported(i);
    names += std::string(supported(i)->name) + ", ";
  }
  throw InputError("DTRAIN_KERNELS cannot be {} on this CPU. Choose from {}aten, or unset it.",
                   excerpt(wanted), names);
}

}  // namespace

const Kernels* chosen() {
  static const Kernels* const kernels = choose();
  return kernels;
}

}  // namespace dtrain::kernels
