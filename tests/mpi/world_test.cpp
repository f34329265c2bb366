#include "dtrain/sampling/sampler.hpp"
#include "ranks.hpp"
#include "support.hpp"

namespace dtrain::mpi {
namespace {

TEST(Group, GathersUnequalListsInRankOrder) {
  const Group& group = test_world().all();
  EXPECT_EQ(group.all_gather(std::vector<int64_t>(group.rank(), group.rank())),
            (std::vector<int64_t>{1, 2, 2}));
}

TEST(Group, GathersTextsEvenIfSomeOrAllAreEmpty) {
  const Group& group = test_world().all();
  EXPECT_EQ(group.all_gather(std::string(group.rank(), '\xff')),
            (std::vector<std::string>{"", "\xff", "\xff\xff"}));
  EXPECT_EQ(group.all_gather(std::string()), std::vector<std::string>(3));
}

TEST(Group, RankZeroGetsEachRanksBytesWhateverTheirLength) {
  const Group& group = test_world().all();
  for (const size_t length : {0U, 3U, 200'000U}) {
    const auto bytes_of = [&](int rank) { return std::string(length, static_cast<char>('a' + rank)); };
    for (int from = 0; from < group.size(); ++from) {
      EXPECT_EQ(group.send_to_root(bytes_of(group.rank()), from), group.is_root() ? bytes_of(from) : "");
    }
  }
}

TEST(Group, SendingToRankZeroNeedsNoThirdRank) {
  const Group& group = test_world().all();
  if (group.rank() == 1) return;
  EXPECT_EQ(group.send_to_root("words", 2), group.is_root() ? "words" : "");
}

TEST(Group, OneRanksFailureIsThrownOnAll) {
  const Group& group = test_world().all();
  try {
    group.run_on_all([&] {
      if (group.rank() > 0) throw InputError("fault {}", group.rank());
    });
    ADD_FAILURE() << "nothing was thrown";
  } catch (const SharedError& error) {
    EXPECT_STREQ(error.what(), "on rank 1: fault 1");
    EXPECT_EQ(exit_status(error), 2);
  }
}

TEST(Group, UnequalSharesOfLongWorkAreAllDone) {
  const Group& group = test_world().all();
  int64_t done = 0;
  EXPECT_TRUE(group.run_until_stopped([] { return false; }, 500L * group.rank(),
                                      [&](int64_t i) { done += i == done ? 1 : 0; }));
  EXPECT_EQ(done, 500 * group.rank());
}

TEST(Group, OneRanksWishOrFailureEndsEveryonesEndlessWork) {
  const Group& group = test_world().all();
  constexpr int64_t kEndless = int64_t{1} << 60;
  int64_t done = 0;
  EXPECT_FALSE(group.run_until_stopped([&] { return group.rank() == 1 && done > 10; }, kEndless,
                                       [&](int64_t) { ++done; }));
  const auto run_job = [&](int64_t i) {
    if (group.rank() == 2 && i == 10) throw InputError("fault");
  };
  EXPECT_TRUE(refuses<SharedError>([&] { group.run_until_stopped([] { return false; }, kEndless, run_job); },
                                   "rank 2: fault"));
}

TEST(Agreement, RanksThatHaveDriftedApartStop) {
  const Group& group = test_world().all();
  const sampling::Collectives peers{
      .all_reduce_max = [&](std::span<int64_t> values) { group.all_reduce_max(values); },
      .run_on_all = [&](const std::function<void()>& work) { group.run_on_all(work); }};
  const int64_t step = group.rank() == 2 ? 1 : 0;
  sampling::Sampler sampler({.counts = {{30}}}, sampling::Buckets({1}, {.size = 2}),
                            {.lanes = 3, .local_lanes = split_range(3, group.rank(), 3)}, peers,
                            {.step = step, .epoch_step = step});
  EXPECT_TRUE(refuses<SharedError>([&] { sampler.next(); }, "drifted apart"));
}

}  // namespace
}  // namespace dtrain::mpi
