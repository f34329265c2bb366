#include "support.hpp"

namespace dtrain {
namespace {

TEST(Error, AnOperationWithNoDeterministicKernelIsNamedWithARemedy) {
  const std::string refusal =
      "kthvalue CUDA does not have a deterministic implementation, but you set "
      "'torch.use_deterministic_algorithms(True)'.\nException raised from alertNotDeterministic";
  for (const char* before : {"", "Traceback of TorchScript:\n  def forward(x: Tensor):\nRuntimeError: "}) {
    const std::runtime_error error(before + refusal);
    const std::string message = message_of(error);
    EXPECT_TRUE(message.starts_with("the operation kthvalue CUDA does not have")) << message;
    EXPECT_TRUE(message.ends_with("give --run.reproducible false or --run.device cpu.")) << message;
    // A retry would fail too, so the input is blamed, even when the message is quoted inside another error.
    EXPECT_EQ(blame_of(error), Blame::input);
    EXPECT_EQ(blame_of(Error("a trial failed: {}", message)), Blame::input);
  }
}

TEST(Error, AFaultInAKernelSaysOnceHowToTrainWithoutDtrains) {
  for (const char* fault : {"an illegal memory access was encountered", "misaligned address"}) {
    const std::string message = message_of(std::runtime_error(std::string("CUDA error: ") + fault));
    EXPECT_TRUE(message.ends_with("set DTRAIN_KERNELS=aten and give --run.graphs off.")) << message;
    EXPECT_EQ(message_of(Error("a trial failed: {}", message)), "a trial failed: " + message);
  }
  EXPECT_EQ(message_of(std::runtime_error("CUDA error: ECC")), "CUDA error: ECC");
}

}  // namespace
}  // namespace dtrain
