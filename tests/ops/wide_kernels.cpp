// Selects the kernels that have AVX-512's vectors and tiles, but are compiled for any CPU. This definition
// takes the place of the product's, so that those shapes are tested on a machine without AVX-512 too.
#include "ops/cpu_kernels.hpp"

namespace dtrain::ops::cpu::kernels {

const Kernels* selected() { return &avx512_kernels; }

}  // namespace dtrain::ops::cpu::kernels

// The linker puts this in the place of `device::has_slow_blas`, so that large weights go to the BLAS, as they
// do on Intel's CPUs.
extern "C" bool blas_is_never_slow() { return false; }
