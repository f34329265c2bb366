#include <vector>

#include "dtrain/device/kernels.hpp"

namespace dtrain::kernels {

const Kernels* supported(int index) {
  std::vector<const Kernels*> sets;
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512_kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&avx2_kernels);
  sets.push_back(&portable_kernels);
  return index < std::ssize(sets) ? sets[index] : nullptr;
}

}  // namespace dtrain::kernels
