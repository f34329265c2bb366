#include "dtrain/device/kernels.hpp"

namespace dtrain::kernels {

const Kernels* supported(int index) { return index == 0 ? &portable_kernels : nullptr; }

}  // namespace dtrain::kernels
