#include "dtrain/telemetry/console.hpp"
#include "dtrain/telemetry/eta.hpp"
#include "dtrain/telemetry/event_log.hpp"
#include "support.hpp"

namespace dtrain::telemetry {
namespace {

Eta at_two_seconds_a_step() {
  Eta eta;
  for (const double seconds : {50, 9, 9, 1, 3, 1, 3}) eta.add_step(seconds);
  return eta;
}

TEST(Eta, LeavesOutTheSlowFirstSteps) {
  EXPECT_DOUBLE_EQ(at_two_seconds_a_step().seconds_left(100, {}), 200);
}

TEST(Eta, CountsTheValidationsAndSavesToCome) {
  const Eta eta = at_two_seconds_a_step();
  // Still to come are three validations of 10 s, and saves of 5 s once a minute and at the end.
  EXPECT_DOUBLE_EQ(eta.seconds_left(100, {{.remaining = 3, .seconds = 10},
                                          {.remaining = 1, .every_seconds = 60, .seconds = 5}}),
                   250);
  EXPECT_DOUBLE_EQ(eta.seconds_left(100, {{.remaining = 3, .guess_in_steps = 4}}), 224);
}

TEST(Bar, ShowsTheShareDoneAndNeverWraps) {
  EXPECT_EQ(render_bar(0.5, "eta 3s", 24), "[#####.....]  50% eta 3s");
  for (int columns = 0; columns < 100; ++columns) {
    EXPECT_LE(std::ssize(render_bar(1, "a longer caption", columns)), columns);
  }
}

TEST(EventLog, RewindDropsLaterStepsAndACutLine) {
  const Scratch scratch;
  const std::string kept = "{\"event\":\"step\",\"step\":5}\n{\"event\":\"end\",\"step\":9}\n";
  const fs::path path = scratch.file(
      "log", kept + "{\"event\":\"valid\",\"step\":6}\n{\"step\":6,\"lane\":0}\n{\"event\":\"st");
  rewind_log(path, 5);
  EXPECT_EQ(io::read_file(path), kept);
}

}  // namespace
}  // namespace dtrain::telemetry
