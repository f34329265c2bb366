#include "device/architectures.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>
#include <vector>

#include "dtrain/core/error.hpp"

namespace dtrain::device {
namespace {

constexpr int kVolta = 70;
constexpr int kTuring = 75;
constexpr size_t kFirstCudnnWithoutVolta = 91100;

/// One `code=` value of nvcc: machine code such as sm_86, or PTX such as compute_120.
struct GpuCode {
  std::string name;
  bool is_ptx = false;
  int capability = 0;
  /// The suffix "a" ties the code to one compute capability, and "f" to one family of GPUs.
  std::string suffix;
};

std::vector<GpuCode> codes_in(std::string_view flags) {
  // The value after `arch=` names only an intermediate stage of compilation, so it is skipped.
  const std::regex pattern(R"((arch=)?((sm|compute)_(\d{2,3})([af]?)))");
  std::vector<GpuCode> codes;
  for (std::cregex_iterator match(flags.data(), flags.data() + flags.size(), pattern), end; match != end;
       ++match) {
    if ((*match)[1].matched) continue;
    codes.push_back({.name = match->str(2),
                     .is_ptx = match->str(3) == "compute",
                     .capability = std::stoi(match->str(4)),
                     .suffix = match->str(5)});
  }
  return codes;
}

/// Machine code runs on later GPUs of the same major version. The driver compiles PTX for any later GPU.
bool runs_on(const GpuCode& code, int capability) {
  if (code.suffix == "a") return capability == code.capability;
  const bool same_major = capability / 10 == code.capability / 10;
  return capability >= code.capability && (same_major || (code.is_ptx && code.suffix.empty()));
}

std::string_view remedy_for(int capability) {
  if (capability < kVolta) {
    return "Give tools/setup.sh --torch a PyTorch for CUDA 12.6 with cuDNN 9.10, or use a newer GPU";
  }
  if (capability < kTuring) {
    return "It needs CUDA 12 and cuDNN 9.10: run tools/setup.sh --conda --cuda, or see \"V100s\" in "
           "docs/setup.md";
  }
  return "Give tools/setup.sh --torch a PyTorch that was built for it";
}

}  // namespace

void require_supported(const GpuModel& gpu, const CudaLibraries& libraries) {
  const std::string subject = fmt::format("the {} has compute capability {}.{} (sm_{})", gpu.name,
                                          gpu.capability / 10, gpu.capability % 10, gpu.capability);
  const std::vector<GpuCode> codes = codes_in(libraries.libtorch_flags);
  const auto suits = [&](const GpuCode& code) { return runs_on(code, gpu.capability); };
  if (!codes.empty() && std::ranges::none_of(codes, suits)) {
    std::vector<std::string> names(codes.size());
    std::ranges::transform(codes, names.begin(), &GpuCode::name);
    throw InputError("{}, and this LibTorch has code only for {}. {}.", subject, fmt::join(names, ", "),
                     remedy_for(gpu.capability));
  }
  if (gpu.capability < kTuring && libraries.cudnn_version >= kFirstCudnnWithoutVolta) {
    throw InputError("{}, which cuDNN dropped in 9.11, and this is cuDNN {}.{}. {}.", subject,
                     libraries.cudnn_version / 10000, libraries.cudnn_version % 10000 / 100,
                     remedy_for(gpu.capability));
  }
}

}  // namespace dtrain::device
