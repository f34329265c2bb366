// Tests the reading of logs that were saved again by another program, cut short or damaged.
#include "dtrain/core/random.hpp"
#include "dtrain/report/page.hpp"
#include "recorded_run.hpp"

namespace dtrain::report {
namespace {

std::string with_line_ends(std::string_view log, std::string_view line_end) {
  std::string changed;
  for (const std::string_view line : split(log, "\n")) changed.append(line).append(line_end);
  return changed;
}

/// Replaces about one value in 33, at any depth, by one that does not belong there.
void corrupt(Json& event, RandomGenerator& random) {
  const Json odd = Json::parse(R"([null, -1, 0, 1e308, 9223372036854775807, "x", [], {}, [[1]], true])");
  for (std::vector<Json*> pending = {&event}; !pending.empty();) {
    Json& value = *pending.back();
    pending.pop_back();
    if (random.uniform() < 0.03) {
      value = odd.at(random.below(static_cast<int64_t>(odd.size())));
    } else if (value.is_structured()) {
      for (const auto& item : value.items()) {
        if (item.key() != "event") pending.push_back(&item.value());
      }
    }
  }
}

TEST(RunLogReader, ALogReadsTheSameHoweverItWasSaved) {
  const RecordedRun run("labels");
  const std::string& log = run.saved_log;
  const auto report_of = [&](std::string_view saved) {
    return to_json_line(summary_json(std::vector{run.read(saved)}));
  };
  const std::string clean = report_of(log);
  EXPECT_EQ(report_of(with_line_ends(log, "\r\n")), clean);
  EXPECT_EQ(report_of("\xEF\xBB\xBF" + log), clean);
  EXPECT_EQ(report_of(with_line_ends(log, "\n\n")), clean);
  EXPECT_EQ(report_of(trim(log)), clean);
  EXPECT_EQ(report_of(log + R"({"event":"st)"), clean);
}

TEST(RunLogReader, LinesThatAreNoEventsAreCounted) {
  const RecordedRun run("labels");
  const RunLog record = run.read(run.saved_log + "srun: error\n" + std::string(100'000, '[') + "\n");
  EXPECT_TRUE(has_words(summary_text(std::vector{record}), "Left out: 2 lines"));
}

TEST(RunLogReader, ALineOverTheLimitIsRefused) {
  const RecordedRun run("labels");
  EXPECT_TRUE(refuses([&] { return run.read(run.saved_log + std::string(17 << 20, '\0')); }, "16 MiB"));
}

TEST(RunLogReader, ALineOfAnyLengthIsReadWhole) {
  const RecordedRun run("labels");
  const std::string empty = R"({"event":"warning","message":""})";
  for (size_t length = 4093; length < 4099; ++length) {
    const std::string message(length - empty.size(), 'x');
    const std::string line = to_json_line({{"event", "warning"}, {"message", message}});
    const RunLog record = run.read(fmt::format("{0}{1}\n{1}", run.saved_log, line));
    EXPECT_EQ(std::ranges::count(record.warnings, message, &RunLog::Warning::message), 2) << length;
  }
}

TEST(RunLog, ATieInTheMetricGoesToTheLowerLossAndThenToTheEarlierStep) {
  RunLog run{.metric = "accuracy", .higher_is_better = true};
  for (const double loss : {0.5, 0.3, 0.3, 0.4}) {
    run.validations.push_back({.scores = {{"accuracy", 1}, {"loss", loss}}});
  }
  run.validations.push_back({.scores = {{"accuracy", 0.9}, {"loss", 0.1}}});
  EXPECT_EQ(run.best(), &run.validations.at(1));
}

TEST(RunLog, OnlyValidationsThatTheLastCompetesWithAreCompared) {
  const RecordedRun run("labels");
  std::string log;
  const auto launch = [&](const char* metric, int64_t best_step, const std::vector<int64_t>& steps) {
    log += to_json_line({{"event", "start"}, {"metric", metric}, {"best_step", best_step}}) + "\n";
    for (const int64_t step : steps) {
      log += to_json_line({{"event", "valid"}, {"step", step}, {"loss", step}, {"wer", 1.0}}) + "\n";
    }
    const RunLog read = run.read(log);
    std::string text = read.metric;
    for (const RunLog::Validation* one : read.main_validations()) text += fmt::format(" {}", one->at.step);
    return text;
  };
  // A run that began from another's checkpoint has its best in the other's log.
  EXPECT_EQ(launch("loss", 5, {10}), "loss 10");
  EXPECT_EQ(launch("loss", 5, {20}), "loss 10 20");
  EXPECT_EQ(launch("wer", 0, {}), "loss 10 20");
  EXPECT_EQ(launch("wer", 0, {30, 40}), "wer 30 40");
  EXPECT_EQ(launch("loss", 5, {50}), "loss 10 20 50");
  EXPECT_EQ(launch("wer", 30, {60}), "wer 30 40 60");
}

TEST(Page, ReplacesOnlyAnEarlierReport) {
  const std::vector runs = {RecordedRun("labels").read()};
  const Scratch scratch;
  const fs::path mine = scratch.file("mine.html", "<!DOCTYPE html>\n<title>My notes on dtrain</title>");
  EXPECT_TRUE(refuses([&] { write_page(mine, runs); }, "is not a report that dtrain wrote"));
  EXPECT_TRUE(has_words(io::read_file(mine), "My notes"));
  const fs::path page = scratch.path() / "report.html";
  write_page(page, std::vector{RecordedRun("sgd").read()});
  write_page(page, runs);
  EXPECT_EQ(io::read_file(page), render_page(runs));
}

TEST(Summary, ShowsALogsControlCharactersAsText) {
  RecordedRun run("straggler");
  run.events.front()["device_name"] = "\x1b[2J";
  run.all("end").back()->at("reason") = "\x1b]0;x\x07";
  run.ranks()["host"][1] = "\x1b[31m";
  for (const std::string& text : {run.text(), summary_text(std::vector{run.read(), run.read()})}) {
    EXPECT_EQ(text.find('\x1b'), std::string::npos);
    EXPECT_TRUE(has_words(text, R"(\x1b[2J)"));
  }
}

TEST(RunLogReader, NoValueInALogBreaksTheReport) {
  constexpr size_t kRuns = 40;
  const std::array names = {"labels", "mismatch", "sgd", "batch"};
  RandomGenerator random{RandomKey(0)};
  std::vector<RunLog> records;
  for (size_t i = 0; i < kRuns; ++i) {
    RecordedRun run(names.at(i % names.size()));
    const Json start = run.events.front();
    for (Json& event : run.events) corrupt(event, random);
    run.events.insert(run.events.begin(), start);
    records.push_back(run.read());
    const std::span one = std::span(records).last(1);
    const bool is_healthy = summary_json(one).at("findings").empty();
    EXPECT_TRUE(has_words(summary_text(one), is_healthy ? "No findings" : "  1. ")) << "in run " << i;
    EXPECT_TRUE(has_words(render_page(one), "<h2>Findings</h2>")) << "in run " << i;
  }
  EXPECT_EQ(Json::parse(to_json_line(summary_json(records))).at("runs").size(), kRuns);
  EXPECT_TRUE(has_words(render_page(records), "<h2>Findings</h2>"));
}

}  // namespace
}  // namespace dtrain::report
