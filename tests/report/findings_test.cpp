// Tests each finding's rule on logs of real runs, which are edited to fall on either side of its threshold.
#include <fmt/format.h>

#include "dtrain/core/units.hpp"
#include "recorded_run.hpp"

namespace dtrain::report {
namespace {

using Names = std::vector<std::string>;

Names kinds_found(const RecordedRun& run) {
  Names kinds;
  for (const Finding& finding : diagnose(run.read())) kinds.push_back(finding.kind);
  return kinds;
}

/// Returns the run's only finding. Throws, and so fails the test, unless there is exactly one.
Finding only_finding(const RecordedRun& run) {
  const std::vector<Finding> findings = diagnose(run.read());
  if (findings.size() != 1) throw Error("the report is:\n{}", run.text());
  return findings.front();
}

/// Removes the validations, and moves the training loss along a line from the first step to the last.
void set_losses(RecordedRun& run, double first_batch, double from, double to) {
  run.remove("valid");
  const std::vector<Json*> steps = run.all("step");
  const auto last = steps.back()->at("step").get<double>();
  for (Json* step : steps) (*step)["loss"] = from + ((to - from) * step->at("step").get<double>() / last);
  (*steps.front())["first_loss"] = first_batch;
}

void keep_one_validation(RecordedRun& run, int seconds) {
  run.all("valid").back()->at("seconds") = seconds;
  const Json last = *run.all("valid").back();
  std::erase_if(run.events, [&](const Json& event) { return event.at("event") == "valid" && event != last; });
  run.ranks()["validation"] = {seconds, seconds};
}

TEST(Findings, AHealthyRunHasNoneAtItsEndOrOnTheWay) {
  int healthy = 0;
  for (const auto& entry : fs::directory_iterator(RecordedRun::unpacked())) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("healthy-")) continue;
    ++healthy;
    RecordedRun run(name);
    const size_t whole = run.events.size();
    for (size_t fifths = 5; fifths > 0; --fifths) {
      run.events.resize(whole * fifths / 5);
      EXPECT_EQ(kinds_found(run), Names{}) << name << " after " << fifths << " fifths";
    }
  }
  EXPECT_GT(healthy, 0);
}

TEST(Findings, TheTextOfEveryRecordedRunNumbersThemFromTheCostliest) {
  int faulty = 0;
  for (const auto& entry : fs::directory_iterator(RecordedRun::unpacked())) {
    const RecordedRun run(entry.path().filename());
    const Names kinds = kinds_found(run);
    EXPECT_TRUE(has_words(run.text(), kinds.empty() ? "No findings." : "1. " + kinds.front()));
    faulty += kinds.empty() ? 0 : 1;
  }
  EXPECT_GT(faulty, 0);
}

TEST(Findings, TheStragglerIsNamedAndItsCostIsNotTheNetworks) {
  EXPECT_TRUE(has_words(only_finding(RecordedRun("straggler")).evidence, "rank 1 on 'node1'"));
}

TEST(Findings, ARankThatIsSlowForItsExtraLaneIsNoSickNode) {
  RecordedRun run("straggler");
  run.ranks()["lanes"] = {1, 2};
  EXPECT_EQ(diagnose(run.read()).at(0).keys, Names{"batch.lanes"});
}

TEST(Findings, WaitingForAnotherRanksLoaderIsTheLoadersFault) {
  RecordedRun run("healthy-g2p");
  for (Json* seconds : {&run.ranks()["data"][1], &run.ranks()["loading"][1], &run.ranks()["wait"][0]}) {
    *seconds = seconds->get<double>() + 100;
  }
  const Finding finding = only_finding(run);
  EXPECT_EQ(finding.kind, "loader_bound");
  EXPECT_TRUE(has_words(finding.evidence, "rank 1 on 'node1'"));
  EXPECT_NEAR(finding.seconds, 100, 5);
}

/// Sets a key's line in the run's config. Only the part of the key after its section is given.
void set_line(RecordedRun& run, const std::string& key, const std::string& value) {
  const size_t begin = run.config.find("\n" + key + " =") + 1;
  ASSERT_GT(begin, 0) << key;
  run.config.replace(begin, run.config.find('\n', begin) - begin, key + " = " + value);
}

TEST(Findings, AWaitThatReadingCannotExplainIsNotTheLoadersFault) {
  RecordedRun run("loader");
  run.ranks()["loading"][0] = run.ranks()["data"][0].get<double>() / 30;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, MoreWorkersAreAdvisedOnlyIfTheyWouldHaveWork) {
  RecordedRun run("loader");
  EXPECT_EQ(only_finding(run).keys, (Names{"data.workers", "data.prefetch", "data.stage", "data.cache_gb"}));
  set_line(run, "stage", "auto");
  run.events.front()["buckets"][0]["edge"] = 50;
  run.events.front()["workers"] = 16;
  EXPECT_TRUE(has_words(only_finding(run).remedy, "Raise data.prefetch to 16"));
  set_line(run, "prefetch", "16");
  EXPECT_TRUE(has_words(only_finding(run).remedy, "a few batches are slow"));
  EXPECT_EQ(only_finding(run).keys, Names{"data.prefetch"});
  run.events.front()["cores"] = 1;
  EXPECT_EQ(only_finding(run).keys, Names{"run.threads"});
}

TEST(Findings, NameTheKeyThatIsInForce) {
  RecordedRun network("network");
  network.events.front()["lanes"] = 8;
  EXPECT_EQ(diagnose(network.read()).at(0).keys.at(0), "batch.lanes");
  RecordedRun padded("padding");
  set_line(padded, "edges", "400");
  EXPECT_EQ(diagnose(padded.read()).at(0).keys.at(0), "bucket.edges");
  RecordedRun saving("checkpoints");
  set_line(saving, "each_epoch", "true");
  saving.remove("valid");
  EXPECT_EQ(diagnose(saving.read()).at(0).keys,
            (Names{"checkpoint.each_epoch", "checkpoint.every", "run.dir"}));
  RecordedRun agreeing("mismatch");
  set_line(agreeing, "agree", "true");
  EXPECT_EQ(std::ranges::count(kinds_found(agreeing), "bucket_mismatch"), 0);
}

TEST(Findings, ALossThatWasNeverFiniteIsNotTheLearningRatesFault) {
  RecordedRun run("healthy-fashion");
  run.remove("valid");
  int64_t before = 0;
  for (Json* step : run.all("step")) {
    const auto now = step->at("step").get<int64_t>();
    step->update({{"loss", nullptr}, {"skipped", now - before}});
    before = now;
  }
  EXPECT_EQ(only_finding(run).keys, Names{"data.train"});
}

TEST(Findings, AreInTheOrderOfTheirCosts) {
  RecordedRun run("healthy-g2p");
  run.ranks()["validation"] = {300, 300};
  run.ranks()["reduce"] = {400, 400};
  const Json findings = run.json().at("findings");
  ASSERT_EQ(findings.size(), 2);
  EXPECT_EQ(findings[0].at("kind"), "network_bound");
  EXPECT_EQ(findings[0].at("cost_s"), 400);
  EXPECT_EQ(findings[1].at("kind"), "validation_bound");
  EXPECT_NEAR(findings[1].at("cost_s").get<double>(), 300, 5);
}

TEST(Findings, AModelThatGetsWorseAfterItsBestIsOverfitted) {
  RecordedRun run("healthy-fashion");
  const std::vector<Json*> validations = run.all("valid");
  for (size_t i = 3; i < validations.size(); ++i) {
    const auto late = static_cast<double>(i - 2);
    validations[i]->update({{"loss", 0.6 + (late / 10)}, {"accuracy", 0.85 - (late / 100)}});
  }
  const Finding finding = only_finding(run);
  EXPECT_EQ(finding.kind, "not_generalising");
  EXPECT_EQ(finding.keys.at(0), "valid.patience");
}

TEST(Findings, AKilledRunIsJudgedByItsStepEvents) {
  RecordedRun run("loader");
  for (const char* kind : {"account", "end", "warning"}) run.remove(kind);
  const Json report = run.json();
  EXPECT_EQ(report.at("findings").at(0).at("kind"), "loader_bound");
  EXPECT_EQ(report.at("runs").at(0).at("status"), "running");
}

TEST(Findings, ALossThatCreepsDownNeedsAHigherRateNotALowerOne) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/2.3, /*from=*/2.3, /*to=*/2.25);
  EXPECT_EQ(only_finding(run).kind, "not_learning");
  EXPECT_TRUE(has_words(only_finding(run).remedy, "falling, but far too slowly"));
}

TEST(Findings, AFlatLossIsNotLearningUnlessTheWeightsWereTrainedBefore) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/2.3, /*from=*/2.3, /*to=*/2.3);
  EXPECT_EQ(only_finding(run).kind, "not_learning");
  set_line(run, "file", "model.pt2");
  run.events.front()["guessing_loss"] = 2.3;
  EXPECT_EQ(only_finding(run).kind, "not_learning");
  run.events.front()["guessing_loss"] = 10;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, ARunThatIsMostlyWarmupIsJudgedOnceItHasFinished) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/2.3, /*from=*/2.3, /*to=*/2.3);
  run.events.front()["warmup_steps"] = run.events.front().at("total_steps").get<int64_t>() * 2 / 3;
  EXPECT_EQ(only_finding(run).kind, "not_learning");
  run.remove("end");
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, ARunThatEndsWithANilScoreIsNotLearningHoweverFarItsLossFell) {
  const auto spoil_scores = [](RecordedRun& run) {
    for (Json* validation : run.all("valid")) validation->at("accuracy") = 0.01;
    run.all("valid").back()->at("loss") = run.all("step").back()->at("loss");
  };
  RecordedRun run("healthy-fashion");
  spoil_scores(run);
  EXPECT_EQ(only_finding(run).kind, "not_learning");
  EXPECT_TRUE(has_words(only_finding(run).remedy, "a longer schedule.length"));
  run.remove("end");
  EXPECT_EQ(kinds_found(run), Names{});
  // Accuracy on whole sequences may be nil for a good model.
  RecordedRun sequences("healthy-g2p");
  spoil_scores(sequences);
  EXPECT_EQ(kinds_found(sequences), Names{});
}

TEST(Findings, ARunThatTakesUpAnotherRunsCheckpointMayHaveLittleLeftToLearn) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/0.2, /*from=*/0.2, /*to=*/0.2);
  run.events.front()["step"] = 50;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, ALossThatLeapsUpAndOnlyComesBackHasDiverged) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/2.3, /*from=*/2.3, /*to=*/2.3);
  run.all("step").at(1)->at("loss") = 9;
  EXPECT_EQ(only_finding(run).kind, "diverged");
}

TEST(Findings, NoisyLabelsOnWhichTheLossSoonLevelsOffAreNoFault) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/0.69, /*from=*/0.61, /*to=*/0.6);
  run.all("step").front()->at("loss") = 0.66;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, RunawayDecodingIsOnlyTheSymptomOfALossThatHardlyMoves) {
  EXPECT_TRUE(has_words(only_finding(RecordedRun("sgd")).evidence, "run to the length limit"));
  RecordedRun run("healthy-g2p");
  run.all("valid").back()->at("cut_short") = 0.5;
  EXPECT_EQ(only_finding(run).kind, "runaway_decoding");
}

TEST(Findings, ALargeBatchIsSuspectIfNoLimitLeavesFewStepsAndNothingIsPromised) {
  RecordedRun run("batch");
  EXPECT_EQ(only_finding(run).message().find('%'), std::string::npos);
  for (Json* step : run.all("step")) step->at("noise_scale") = 1e6;
  EXPECT_TRUE(has_words(only_finding(run).evidence, "With no limit"));
  run.events.front()["max_batch"] = 4096;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, ComputeBoundIsForLongRunsWithNothingElseWrong) {
  RecordedRun run("slow");
  const Finding finding = only_finding(run);
  EXPECT_TRUE(has_words(finding.evidence, "of a large matrix multiply"));
  EXPECT_TRUE(has_words(finding.evidence, "The costliest layers are"));
  EXPECT_TRUE(has_words(finding.remedy, "Twice the nodes"));
  run.events.front()["most_nodes"] = 1;
  EXPECT_TRUE(has_words(only_finding(run).remedy, "No more than 1 node can share"));
  run.ranks()["reduce"] = {1000, 1000};
  EXPECT_EQ(only_finding(run).kind, "network_bound");
  RecordedRun brief("slow");
  brief.events.front()["total_steps"] = 40;
  EXPECT_EQ(kinds_found(brief), Names{});
}

TEST(Findings, AnEasyFirstBatchOfARegressionIsNoDivergence) {
  RecordedRun run("healthy-fashion");
  set_losses(run, /*first_batch=*/0.4, /*from=*/1, /*to=*/0.5);
  const std::string_view task = "task = classify";
  run.config.replace(run.config.find(task), task.size(), "task = regress");
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, AGoodModelThatGrowsTooSureOfItselfHasGeneralised) {
  RecordedRun run("healthy-fashion");
  const std::vector<Json*> validations = run.all("valid");
  for (Json* validation : std::span(validations).subspan(1)) validation->at("loss") = 2.5;
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, TheOnlyValidationIsAFaultOnlyIfItIsLong) {
  RecordedRun run("healthy-fashion");
  keep_one_validation(run, 30);
  EXPECT_EQ(kinds_found(run), Names{});
  keep_one_validation(run, 300);
  EXPECT_EQ(only_finding(run).keys, Names{"data.valid"});
}

TEST(Findings, TheWaitForTheLastCheckpointIsNoFault) {
  RecordedRun run("healthy-fashion");
  run.ranks()["saving"] = {100, 100};
  EXPECT_EQ(kinds_found(run), Names{});
}

TEST(Findings, AnAccountFromTheMiddleOfAKilledRunSaysHowFarItGoes) {
  RecordedRun run("healthy-g2p");
  run.events.resize(run.all("account").back() - run.events.data());
  const auto step = run.all("account").back()->at("step").get<int64_t>();
  EXPECT_TRUE(has_words(run.text(), fmt::format("Time up to step {},", with_commas(step))));
}

}  // namespace
}  // namespace dtrain::report
