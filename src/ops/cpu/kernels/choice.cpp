#include "dtrain/device/instruction_set.hpp"
#include "ops/cpu_kernels.hpp"

namespace dtrain::ops::cpu::kernels {

const Kernels* selected() {
  static const Kernels* const chosen = [name = device::cpu_kernels()]() -> const Kernels* {
    for (const Kernels* set : {DTRAIN_KERNEL_SETS}) {
      if (name == set->name) return set;
    }
    return nullptr;
  }();
  return chosen;
}

}  // namespace dtrain::ops::cpu::kernels
