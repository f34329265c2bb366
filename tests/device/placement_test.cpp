#include "device/placement.hpp"

#include <vector>

#include "support.hpp"

namespace dtrain::device {
namespace {

gpu::Availability seeing(int gpus) { return {.supported = true, .visible = gpus, .reason = "no driver"}; }

TEST(Placement, ARankTakesTheGpuAtItsPlaceOnTheNode) {
  EXPECT_EQ(choose_gpu("auto", seeing(4), std::nullopt, 3), 3);
}

TEST(Placement, ARankThatSeesOneGpuTakesThat) {
  EXPECT_EQ(choose_gpu("cuda", seeing(1), std::nullopt, 3), 0);
}

TEST(Placement, AutoFallsBackToTheCpuUnlessTheJobWasGivenGpus) {
  EXPECT_EQ(choose_gpu("auto", seeing(0), std::nullopt, 0), std::nullopt);
  EXPECT_TRUE(refuses([] { choose_gpu("auto", seeing(0), "SLURM_JOB_GPUS=0", 0); },
                      "(SLURM_JOB_GPUS=0), but none can be used: no driver"));
  EXPECT_EQ(choose_gpu("cpu", seeing(2), "SLURM_JOB_GPUS=0", 0), std::nullopt);
}

TEST(Placement, TwoRanksOnOneGpuAreRefused) {
  EXPECT_NO_THROW(refuse_shared_gpus(std::vector<int64_t>{7, 8}));
  EXPECT_TRUE(refuses([] { refuse_shared_gpus(std::vector<int64_t>{7, 8, 7}); }, "3 ranks for 2 GPUs"));
}

}  // namespace
}  // namespace dtrain::device
