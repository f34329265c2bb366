#include <ATen/ATen.h>

#include <cmath>

#include "comm/nccl_log.hpp"
#include "rig.hpp"
#include "support.hpp"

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

/// Returns a row of `size` values for each rank. They are small, so that their sums are exact in bf16 too.
at::Tensor numbered_parts(int64_t size, at::ScalarType type) {
  return at::arange(ranks() * size, at::kLong).remainder(7).to(type).view({ranks(), size});
}

TEST(Communicator, ReduceScatterGivesEachRankTheSumOfItsPart) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kLong}) {
    for (const int64_t size : {0, 1, 1000, 300'001}) {
      const at::Tensor parts = numbered_parts(size, type);
      const at::Tensor values = (parts + rank() + 1).to(rig().device.torch);
      rig().communicator.start_reduce_scatter(values);
      rig().communicator.synchronize();
      EXPECT_TRUE(values.cpu()[rank()].equal(parts[rank()] * ranks() + triangle())) << type << ' ' << size;
    }
  }
}

TEST(Communicator, AllGatherFillsTheOtherRanksParts) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kLong}) {
    for (const int64_t size : {0, 1, 1000, 300'001}) {
      const at::Tensor parts = numbered_parts(size, type);
      const at::Tensor host = at::full_like(parts, -1);
      host[rank()].copy_(parts[rank()]);
      const at::Tensor values = host.to(rig().device.torch);
      rig().communicator.start_all_gather(values);
      rig().communicator.synchronize();
      EXPECT_TRUE(values.cpu().equal(parts)) << type << ' ' << size;
    }
  }
}

TEST(Communicator, ARanksOwnPartCanBeReadDuringAnAllGatherThatOutlastsOtherCollectives) {
  const at::Tensor values =
      at::full({ranks(), 500'000}, rank(), at::device(rig().device.torch).dtype(at::kFloat));
  rig().communicator.start_all_gather(values);
  // Rank 0 needs the others' parts before it joins the broadcast, in which they are already waiting.
  if (rank() == 0) rig().communicator.synchronize();
  EXPECT_EQ(rig().group.broadcast(rank() == 0 ? "gathered" : ""), "gathered");
  const at::Tensor own = values[rank()].clone();
  rig().communicator.synchronize();
  EXPECT_TRUE(own.cpu().eq(rank()).all().item<bool>());
  EXPECT_TRUE(values.cpu().eq(at::arange(ranks()).unsqueeze(1)).all().item<bool>());
}

TEST(Communicator, HundredsOfReduceScattersAndThenAllGathersMakeAnAllReduce) {
  constexpr int64_t kCount = 300;
  const at::Tensor pattern = at::arange(kCount * ranks() * 16, at::kFloat).view({kCount, -1});
  const at::Tensor values = (pattern * (rank() + 1)).to(rig().device.torch);
  for (int64_t i = 0; i < kCount; ++i) rig().communicator.start_reduce_scatter(values[i]);
  rig().communicator.wait();
  for (int64_t i = 0; i < kCount; ++i) rig().communicator.start_all_gather(values[i]);
  rig().communicator.synchronize();
  EXPECT_TRUE(values.cpu().equal(pattern * triangle()));
}

TEST(Communicator, RefusesUnequalParts) {
  const at::Tensor values = at::zeros({ranks() + 1}, at::device(rig().device.torch));
  EXPECT_TRUE(refuses<Error>([&] { rig().communicator.start_reduce_scatter(values); }, "equal parts"));
  EXPECT_TRUE(refuses<Error>([&] { rig().communicator.start_all_gather(values); }, "equal parts"));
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
