#include "dtrain/comm/communicator.hpp"

#include <ATen/ATen.h>

#include "mpi/ranks.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

at::Tensor summed(at::Tensor values) {
  const auto communicator = make_communicator(at::kCPU, test_world().all());
  communicator->all_reduce(values);
  communicator->finish();
  return values;
}

TEST(Communicator, SumsMoreFloatsThanGoInOneMessage) {
  const at::Tensor pattern = at::arange((1 << 24) + 5, at::kLong).remainder(1000).to(at::kFloat);
  EXPECT_TRUE(summed(pattern * (test_world().all().rank() + 1)).equal(pattern * 6));
}

TEST(Communicator, SumsIntegersTooLargeForADouble) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_EQ(summed(at::full({1}, kLarge + test_world().all().rank(), at::kLong)).item<int64_t>(),
            (3 * kLarge) + 3);
}

}  // namespace
}  // namespace dtrain
