#include "dtrain/device/instruction_set.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::device {
namespace {

/// Returns the kernels that DTRAIN_KERNELS names, or by default the first (best) of `usable`.
std::string choose_kernels(const std::vector<std::string>& usable, std::string_view processor) {
  const char* variable = std::getenv("DTRAIN_KERNELS");
  if (variable == nullptr || *variable == '\0') return usable.front();
  if (std::ranges::count(usable, variable) > 0) return variable;
  throw InputError("DTRAIN_KERNELS cannot be {} on this {}. Choose from {}, or unset it.", excerpt(variable),
                   processor, join(usable, ", "));
}

struct CpuFeatures {
  std::vector<std::string> instruction_sets;
  bool has_slow_blas = false;
};

CpuFeatures cpu_features() {
  CpuFeatures features;
  std::vector<std::string>& usable = features.instruction_sets;
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) features.has_slow_blas = true;
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) usable.emplace_back("avx512");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) usable.emplace_back("avx2");
#endif
  return features;
}

}  // namespace

bool has_slow_blas() {
  static const bool is_slow = cpu_features().has_slow_blas;
  return is_slow;
}

std::string cpu_kernels() {
  std::vector<std::string> usable = cpu_features().instruction_sets;
  // Without AVX2, ATen's BLAS is faster than dtrain's portable kernels, so "aten" comes first.
  usable.insert(usable.end(), {"aten", "portable"});
  return choose_kernels(usable, "CPU");
}

std::string gpu_kernels() {
  // A site may set DTRAIN_KERNELS to a CPU instruction set for all its jobs. On a GPU that means the default.
  return choose_kernels({"cuda", "aten", "avx512", "avx2", "portable"}, "GPU") == "aten" ? "aten" : "cuda";
}

}  // namespace dtrain::device
