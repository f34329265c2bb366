#include "dtrain/device/instruction_set.hpp"
#include "ops/cpu_kernels.hpp"

namespace dtrain::ops::cpu::kernels {
namespace {

const Kernels* named(const std::string& name) {
  for (const Kernels* set : {DTRAIN_KERNEL_SETS}) {
    if (name == set->name) return set;
  }
  return nullptr;
}

}  // namespace

const Kernels* selected() {
  static const Kernels* const set = named(device::cpu_kernels());
  return set;
}

}  // namespace dtrain::ops::cpu::kernels
