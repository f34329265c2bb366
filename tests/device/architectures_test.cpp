#include "device/architectures.hpp"

#include "support.hpp"

namespace dtrain::device {
namespace {

/// The nvcc flags of PyPI's PyTorch 2.11.0.
constexpr std::string_view kCuda13Wheel =
    "-gencode;arch=compute_75,code=sm_75;-gencode;"
    "arch=compute_80,code=sm_80;-gencode;arch=compute_86,code=sm_86;-gencode;arch=compute_90,code=sm_90;"
    "-gencode;arch=compute_100,code=sm_100;-gencode;arch=compute_120,code=sm_120";
constexpr std::string_view kVoltaFlags =
    "-gencode;arch=compute_70,code=sm_70;-gencode;arch=compute_75,code=sm_75";

bool is_accepted(int capability, std::string_view flags, size_t cudnn = 91002) {
  const auto error = catch_exception([&] {
    require_supported({.name = "GPU", .capability = capability},
                      {.libtorch_flags = flags, .cudnn_version = cudnn});
  });
  return error == nullptr;
}

TEST(Architectures, MachineCodeRunsOnLaterGpusOfItsMajorVersionOnly) {
  for (const int capability : {75, 80, 86, 89, 90, 100, 103, 120, 121}) {
    EXPECT_TRUE(is_accepted(capability, kCuda13Wheel)) << capability;
  }
  for (const int capability : {60, 70, 110, 130}) {
    EXPECT_FALSE(is_accepted(capability, kCuda13Wheel)) << capability;
  }
  EXPECT_FALSE(is_accepted(80, "-gencode;arch=compute_80,code=sm_86"));
}

TEST(Architectures, PtxRunsOnEveryLaterGpu) {
  for (const char* flags : {"arch=compute_90,code=compute_90", "arch=compute_90,code=[sm_90,compute_90]"}) {
    EXPECT_TRUE(is_accepted(90, flags));
    EXPECT_TRUE(is_accepted(120, flags));
    EXPECT_FALSE(is_accepted(89, flags));
  }
}

TEST(Architectures, ASuffixTiesCodeToOneGpuOrOneFamily) {
  EXPECT_TRUE(is_accepted(100, "arch=compute_100a,code=sm_100a"));
  EXPECT_FALSE(is_accepted(103, "arch=compute_100a,code=[sm_100a,compute_100a]"));
  EXPECT_TRUE(is_accepted(103, "arch=compute_100f,code=sm_100f"));
  EXPECT_FALSE(is_accepted(120, "arch=compute_100f,code=compute_100f"));
}

TEST(Architectures, ALibTorchThatNamesNoneIsTrusted) { EXPECT_TRUE(is_accepted(80, "")); }

TEST(Architectures, AGpuWithNoCodeIsRefusedByNameWithTheRemedy) {
  const auto open = [] {
    require_supported({.name = "Tesla V100-SXM2-32GB", .capability = 70},
                      {.libtorch_flags = kCuda13Wheel, .cudnn_version = 91900});
  };
  EXPECT_THROW(open(), InputError);
  EXPECT_TRUE(
      refuses(open,
              "the Tesla V100-SXM2-32GB has compute capability 7.0 (sm_70), and this LibTorch has code "
              "only for sm_75, sm_80, sm_86, sm_90, sm_100, sm_120. It needs CUDA 12 and cuDNN 9.10"));
}

TEST(Architectures, CudnnServesVoltaUpToVersion9Point10) {
  EXPECT_TRUE(is_accepted(70, kVoltaFlags, 91002));
  EXPECT_TRUE(is_accepted(75, kVoltaFlags, 91100));
  const auto open = [] {
    require_supported({.name = "Tesla V100", .capability = 70},
                      {.libtorch_flags = kVoltaFlags, .cudnn_version = 91100});
  };
  EXPECT_THROW(open(), InputError);
  EXPECT_TRUE(refuses(open, "(sm_70), which cuDNN dropped in 9.11, and this is cuDNN 9.11. It needs"));
}

}  // namespace
}  // namespace dtrain::device
