#include "mpi/failure_detector.hpp"

#include <fmt/format.h>

#include "support.hpp"

namespace dtrain::mpi {
namespace {

constexpr double kTimeout = 100;

enum class State : uint8_t { progressing, computing, stuck, waiting, silent };

/// Simulates ranks that stay in `states`. Returns when `watcher` aborts the job and its message, or nullopt.
std::optional<std::pair<int, std::string>> first_failure(const std::vector<State>& states, int watcher = 0) {
  FailureDetector detector(watcher, static_cast<int>(states.size()));
  for (int second = 0; second < 10 * kTimeout; ++second) {
    for (int rank = 0; rank < (watcher == 0 ? std::ssize(states) : 1); ++rank) {
      const State state = states[rank];
      if (state == State::silent && second > 0) continue;
      RankStatus activity(fmt::format("node{}", rank));
      activity.enter_phase("compute");
      HeartbeatMessage beat = activity.heartbeat();
      beat.step = 7;
      beat.progress_count = state == State::progressing ? second : 0;
      beat.waiting = state == State::waiting;
      beat.cpu_seconds = state == State::stuck ? 0 : second;
      detector.receive(rank, beat);
    }
    detector.advance_time(1);
    if (const auto verdict = detector.failure_message(kTimeout)) return std::pair(second + 1, *verdict);
  }
  return std::nullopt;
}

testing::AssertionResult says_in_time(const std::vector<State>& states, const std::string& words,
                                      int watcher = 0) {
  const auto [second, verdict] = first_failure(states, watcher).value_or(std::pair(0, "nothing"));
  if (second > kTimeout / 2 && second <= kTimeout && verdict.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "at " << second << ": " << verdict;
}

using enum State;

TEST(FailureDetector, NamesASilentRankEvenWhileOthersProgress) {
  for (const State others : {waiting, progressing}) {
    EXPECT_TRUE(says_in_time({others, others, silent},
                             "from rank 2 on node2 (in phase 'compute' of step 7): frozen"));
  }
}

TEST(FailureDetector, NamesTheRankThatOthersWaitForInVain) {
  EXPECT_TRUE(
      says_in_time({waiting, stuck, waiting}, "from rank 1 on node1 (in phase 'compute' of step 7): alive"));
  EXPECT_TRUE(says_in_time({waiting, computing, waiting}, "from rank 1 on"));
  EXPECT_TRUE(says_in_time({stuck}, "from rank 0 on"));
  EXPECT_TRUE(says_in_time({waiting, waiting}, "waited for each other"));
}

TEST(FailureDetector, LeavesSlowRanksAlone) {
  EXPECT_EQ(first_failure({waiting, progressing, waiting}), std::nullopt);
  EXPECT_NEAR(first_failure({computing, computing}).value_or(std::pair(0, "")).first, 9 * kTimeout, 10);
  EXPECT_EQ(first_failure({waiting, progressing}, 1), std::nullopt);
}

TEST(FailureDetector, SuspectsItsOwnLinkWhenMostRanksAreSilent) {
  std::vector<State> states(20, silent);
  states[0] = waiting;
  EXPECT_TRUE(says_in_time(states, "and 11 more: frozen, dead or cut off. Or it is rank 0"));
}

TEST(FailureDetector, OtherRanksGiveUpOnRankZeroOneAfterAnotherAndInTime) {
  std::vector<State> states(128, waiting);
  states[0] = silent;
  int before = 0;
  for (const int watcher : {1, 2, 8, 127}) {
    EXPECT_TRUE(says_in_time(states, "from rank 0 on node0", watcher));
    const int second = first_failure(states, watcher).value_or(std::pair(0, "")).first;
    EXPECT_GE(second, before + 2);
    before = second;
  }
}

}  // namespace
}  // namespace dtrain::mpi
