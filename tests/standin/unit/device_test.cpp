// The simulated test device must catch each misuse of a GPU that it is meant to catch.
#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>

#include "contract/rig.hpp"
#include "dtrain/device/graph.hpp"
#include "dtrain/device/streams.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

class TestDevice : public testing::Test {
 protected:
  void on_the_side(const std::function<void()>& work) const {
    const c10::StreamGuard guard(side.stream());
    work();
  }

  at::Tensor values = at::ones({32}, rig().device.torch);
  device::SideStream side{rig().device.torch};
  c10::Event event{rig().device.torch.type()};
};

TEST_F(TestDevice, RefusesATensorThatWasLeftOnTheHost) {
  EXPECT_TRUE(refuses<Error>([&] { at::dot(values, at::ones({32})); }, "met a tensor on cpu"));
  EXPECT_TRUE(refuses<Error>([&] { values.mul_(at::ones({})); }, "met a tensor on cpu"));
}

TEST_F(TestDevice, RefusesAnotherGpuThanTheRanks) {
  const c10::Device other(values.device().type(), static_cast<c10::DeviceIndex>(values.device().index() + 1));
  EXPECT_TRUE(refuses<Error>([&] { at::ones({1}, other); }, "but this rank computes on"));
}

TEST_F(TestDevice, RefusesWorkOnAnotherStreamThatNoEventOrders) {
  EXPECT_TRUE(refuses<Error>([&] { on_the_side([&] { values.sum(); }); }, "races with"));
  side.wait_for_compute(event);
  on_the_side([&] { values.slice(0, 0, 16).zero_(); });
  EXPECT_EQ(values.slice(0, 16).sum().item<float>(), 16);
  EXPECT_TRUE(refuses<Error>([&] { values.sum(); }, "races with"));
  side.make_compute_wait(event);
  EXPECT_EQ(values.sum().item<float>(), 16);
}

TEST_F(TestDevice, RefusesToFreeMemoryThatAnotherStreamMayStillUse) {
  side.wait_for_compute(event);
  on_the_side([&] { values.zero_(); });
  values.reset();
  EXPECT_TRUE(refuses<Error>([] { at::ones({1}, rig().device.torch); }, "was freed while"));
}

TEST_F(TestDevice, RefusesAReplayOnFreedMemory) {
  const auto pool = device::gpu::make_graph_pool();
  at::Tensor table = at::ones({32}, values.device());
  const device::Graph graph(*pool, values.device(), [&] { values.add_(table); });
  graph.replay();
  // The new table is likely to get the old one's address, which must not hide the use after free.
  table.reset();
  table = at::ones({32}, values.device());
  EXPECT_TRUE(refuses<Error>([&] { graph.replay(); }, "memory that has been freed"));
}

TEST_F(TestDevice, RefusesToCaptureTheDefaultStreamAnEventOrAnUpload) {
  const auto pool = device::gpu::make_graph_pool();
  const auto capture = [&](const std::function<void()>& work) {
    device::Graph(*pool, values.device(), work);
  };
  EXPECT_TRUE(
      refuses<Error>([&] { capture([&] { side.wait_for_compute(event); }); }, "an event is not permitted"));
  EXPECT_TRUE(
      refuses<Error>([&] { capture([&] { values.copy_(at::ones({32})); }); }, "a copy from the host"));
  const c10::StreamGuard guard(c10::Stream(c10::Stream::DEFAULT, values.device()));
  EXPECT_TRUE(refuses<Error>([&] { capture([] {}); }, "the default stream"));
}

TEST_F(TestDevice, GraphsOfOnePoolOverwriteWhatOthersHaveLetGo) {
  const auto pool = device::gpu::make_graph_pool();
  const device::Graph first(*pool, values.device(), [&] { values.copy_(values * 2); });
  at::Tensor output;
  const device::Graph second(*pool, values.device(), [&] { output = values * 5; });
  second.replay();
  first.replay();
  EXPECT_EQ(output[0].item<float>(), 2);
}

}  // namespace
}  // namespace dtrain
