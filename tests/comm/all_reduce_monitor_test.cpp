#include "comm/all_reduce_monitor.hpp"

#include "mpi/failure_detector.hpp"
#include "support.hpp"

namespace dtrain::comm {
namespace {

constexpr double kTimeout = 100;

/// Simulates a rank whose main thread is blocked inside CUDA.
struct SpinningRank {
  explicit SpinningRank(int rank = 0)
      : monitor(activity, rank,
                {.unseen_error =
                     [this] {
                       ++probes;
                       return error;
                     },
                 .is_reducing =
                     [this] {
                       ++probes;
                       return is_reducing();
                     }}) {}

  /// Returns the seconds until the rank's monitor ends the job, or 0 if it never does.
  double seconds_to_error() {
    for (int checks = 1; checks < 100; ++checks) {
      if (monitor.check()) return checks * AllReduceMonitor::kInterval;
    }
    return 0;
  }

  mpi::RankStatus activity{"node"};
  std::optional<std::string> error;
  std::function<bool()> is_reducing = [] { return false; };
  int probes = 0;
  AllReduceMonitor monitor;
};

/// Returns when, and with what message, the failure detector ends a job of two blocked ranks.
std::pair<int, std::string> alarm(bool first_reduces, bool second_reduces) {
  std::array<SpinningRank, 2> ranks;
  ranks[0].is_reducing = [=] { return first_reduces; };
  ranks[1].is_reducing = [=] { return second_reduces; };
  mpi::FailureDetector detector(0, 2);
  for (int second = 1;; ++second) {
    for (int rank = 0; rank < 2; ++rank) {
      ranks.at(rank).monitor.check();
      mpi::HeartbeatMessage beat = ranks.at(rank).activity.heartbeat();
      beat.cpu_seconds = second;
      detector.receive(rank, beat);
    }
    detector.advance_time(1);
    if (const auto verdict = detector.failure_message(kTimeout)) return {second, *verdict};
  }
}

TEST(AllReduceMonitor, UsingCpuTimeDoesNotExtendTheTimeoutDuringAnAllReduce) {
  EXPECT_LE(alarm(true, true).first, kTimeout);
  EXPECT_TRUE(has_words(alarm(true, true).second, "waited for each other"));
  EXPECT_GT(alarm(false, false).first, 8 * kTimeout);
}

TEST(AllReduceMonitor, TheRankThatHasNotReachedTheAllReduceIsNamed) {
  EXPECT_LE(alarm(true, false).first, kTimeout);
  EXPECT_TRUE(has_words(alarm(true, false).second, "from rank 1 on node"));
}

TEST(AllReduceMonitor, ARankThatMakesProgressIsNeverProbed) {
  SpinningRank rank;
  rank.is_reducing = [] { return true; };
  rank.monitor.check();
  rank.monitor.check();
  ASSERT_TRUE(rank.activity.heartbeat().waiting);
  rank.probes = 0;
  for (int i = 0; i < 10; ++i) {
    rank.activity.report_progress();
    rank.monitor.check();
    EXPECT_FALSE(rank.activity.heartbeat().waiting);
  }
  EXPECT_EQ(rank.probes, 0);
}

TEST(AllReduceMonitor, ARankWhoseGpuDoesNotAnswerCountsAsWaiting) {
  SpinningRank rank;
  rank.is_reducing = [&]() -> bool {
    EXPECT_TRUE(rank.activity.heartbeat().waiting);
    throw Error("CUDA error");
  };
  EXPECT_EQ(rank.seconds_to_error(), 0);
  EXPECT_TRUE(rank.activity.heartbeat().waiting);
}

TEST(AllReduceMonitor, AnErrorEndsTheJobWithinSecondsAndLowerRanksReportItFirst) {
  double before = 0;
  for (const int number : {0, 1, 500}) {
    SpinningRank rank(number);
    rank.error = "NCCL failed";
    const double seconds = rank.seconds_to_error();
    EXPECT_GE(seconds, before + 2);
    EXPECT_LE(before = seconds, 10);
  }
}

}  // namespace
}  // namespace dtrain::comm
