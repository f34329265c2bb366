#include "dtrain/sampling/sampler.hpp"
#include "ranks.hpp"
#include "support.hpp"

namespace dtrain {
namespace {

TEST(Group, GathersUnequalListsInRankOrder) {
  const Group& group = test_world().all();
  EXPECT_EQ(group.gather(std::vector<int64_t>(group.rank(), group.rank())), (std::vector<int64_t>{1, 2, 2}));
}

TEST(Group, OneRanksFailureIsThrownOnAll) {
  const Group& group = test_world().all();
  try {
    group.together([&] {
      if (group.rank() > 0) throw InputError("fault {}", group.rank());
    });
    ADD_FAILURE() << "nothing was thrown";
  } catch (const SharedError& error) {
    EXPECT_STREQ(error.what(), "on rank 1: fault 1");
    EXPECT_EQ(exit_status(error), 2);
  }
}

TEST(Agreement, RanksThatHaveDriftedApartStop) {
  const Group& group = test_world().all();
  const Peers peers{.max = [&](std::span<int64_t> values) { group.max(values); },
                    .together = [&](const std::function<void()>& work) { group.together(work); }};
  const int64_t step = group.rank() == 2 ? 1 : 0;
  Sampler sampler({.counts = {{30}}}, Buckets({1}, {.size = 2}),
                  {.lanes = 3, .mine = share(3, group.rank(), 3)}, peers, {.step = step, .epoch_step = step});
  EXPECT_TRUE(refuses<SharedError>([&] { sampler.next(); }, "drifted apart"));
}

}  // namespace
}  // namespace dtrain
