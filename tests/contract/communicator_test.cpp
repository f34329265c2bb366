#include <ATen/ATen.h>

#include <cmath>

#include "comm/nccl_log.hpp"
#include "rig.hpp"

namespace dtrain {
namespace {

int rank() { return rig().group.rank(); }
int ranks() { return rig().group.size(); }
/// Returns 1 + 2 + ... + ranks.
int triangle() { return ranks() * (ranks() + 1) / 2; }

at::Tensor summed(const at::Tensor& host) {
  const at::Tensor values = host.to(rig().device.torch);
  rig().communicator.start_all_reduce(values);
  rig().communicator.synchronize();
  return values.cpu();
}

TEST(Communicator, SumsMoreFloatsThanGoInOneMessage) {
  const at::Tensor pattern = at::arange((1 << 24) + 5, at::kLong).remainder(100).to(at::kFloat);
  EXPECT_TRUE(summed(pattern * (rank() + 1)).equal(pattern * triangle()));
}

TEST(Communicator, SumsIntegersTooLargeForADouble) {
  const int64_t large = (int64_t{1} << 61) / ranks();
  EXPECT_EQ(summed(at::full({1}, rank() + 1 - large, at::kLong)).item<int64_t>(),
            triangle() - (ranks() * large));
}

TEST(Communicator, SumsBf16ToTheNearest) {
  // From 256 to 512, bf16 has only even numbers, and a tie rounds to the multiple of 4.
  const std::array<std::vector<float>, 3> terms = {
      {{0.5, -3, 256, 256, 256, INFINITY, 1}, {0.25, 1, 1, 1.5, 3, 1, NAN}, {0, 0, 0, 0, 0, 0, 0}}};
  const at::Tensor sums = summed(at::tensor(terms.at(std::min(rank(), 2))).to(at::kBFloat16)).to(at::kFloat);
  EXPECT_TRUE(at::allclose(sums, at::tensor(std::vector<float>{0.75, -2, 256, 258, 260, INFINITY, NAN}), 0, 0,
                           /*equal_nan=*/true))
      << sums;
}

TEST(Communicator, GivesEveryRankTheSameBits) {
  at::manual_seed(rank());
  const at::Tensor noise = at::randn({100'003});
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const auto bits = summed(noise.to(type, false, /*copy=*/true)).view(at::kShort).sum().item<int64_t>();
    EXPECT_EQ(rig().group.all_reduce_max(bits), -rig().group.all_reduce_max(-bits));
  }
}

TEST(Communicator, EachOfManySumsComesAfterTheWorkBeforeItAndBeforeTheWorkAfterAJoin) {
  const auto there = at::device(rig().device.torch);
  const at::Tensor values = at::zeros({8, 1000}, there);
  const at::Tensor slow = at::ones({rig().device.is_gpu() ? 768 : 16, 1000}, there);
  for (int64_t row = 0; row < values.size(0); ++row) {
    // On a GPU, the matrix multiply is still queued when the all-reduce starts.
    values[row].copy_(slow.t().mm(slow)[0] * (row * (rank() + 1)) / slow.size(0));
    rig().communicator.start_all_reduce(values[row]);
    rig().communicator.poll();
  }
  rig().communicator.wait();
  const at::Tensor doubled = values * 2;
  rig().communicator.synchronize();
  EXPECT_TRUE(
      doubled.cpu().round().equal(at::arange(8.0).mul(2 * triangle()).unsqueeze(1).expand({8, 1000})));
}

TEST(Communicator, KeepsATensorThatItsCallerHasLetGo) {
  const auto there = at::device(rig().device.torch);
  rig().communicator.start_all_reduce(at::ones({1 << 16}, there));
  const at::Tensor next = at::zeros({1 << 16}, there);
  rig().communicator.synchronize();
  EXPECT_EQ(next.abs().max().item<float>(), 0);
}

TEST(Communicator, NamesItsTransport) {
  const std::string name = rig().communicator.transport().name;
  EXPECT_TRUE(rig().device.is_gpu() ? name.starts_with("NCCL ") : name == "MPI") << name;
  // Unless the user redirected NCCL's log, the transport must have been found in that log.
  if (!comm::NcclLog::get().text().empty()) {
    EXPECT_EQ(name.find("its log"), std::string::npos) << comm::NcclLog::get().text();
  }
}

}  // namespace
}  // namespace dtrain
