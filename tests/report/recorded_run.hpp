#pragma once

#include <algorithm>
#include <vector>

#include "dtrain/core/text.hpp"
#include "dtrain/report/summary.hpp"
#include "support.hpp"

namespace dtrain::report {

/// A copy of a real run's folder from tests/report/recorded, which a test may edit before it is reported on.
class RecordedRun {
 public:
  explicit RecordedRun(const std::string& name)
      : config(io::read_file(unpacked() / name / "config.ini")),
        saved_log(io::read_file(unpacked() / name / "metrics.jsonl")) {
    for (const std::string_view line : split(saved_log, "\n")) events.push_back(Json::parse(line));
  }

  /// The build unpacks the recordings beside the test programs.
  static fs::path unpacked() { return fs::read_symlink("/proc/self/exe").parent_path() / "recorded"; }

  /// Returns the events of one kind, such as "step".
  [[nodiscard]] std::vector<Json*> all(std::string_view kind) {
    std::vector<Json*> found;
    for (Json& event : events) {
      if (event.at("event").get<std::string>() == kind) found.push_back(&event);
    }
    return found;
  }

  void remove(std::string_view kind) {
    std::erase_if(events, [&](const Json& event) { return event.at("event").get<std::string>() == kind; });
  }

  /// Returns the last `account` event's table, which lists each rank's seconds for each phase.
  [[nodiscard]] Json& ranks() { return all("account").back()->at("ranks"); }

  /// Reads the run as if its metrics.jsonl held these bytes.
  [[nodiscard]] RunLog read(std::string_view log) const {
    io::write_atomically(folder_.path() / "config.ini", config);
    io::write_atomically(folder_.path() / "metrics.jsonl", log);
    RunLog run = RunLogReader(folder_.path()).read();
    // The tasks are not linked here. tests/run/traits_test.cpp checks the real lookup.
    if (run.config_value("task") == "seq2seq") {
      run.traits = {.loss_unit = "target token", .has_beam_search = true};
    }
    run.traits.first_loss_varies = run.config_value("task") == "regress";
    run.traits.is_like_sgd = run.config_value("optim.name") == "sgd";
    return run;
  }

  [[nodiscard]] RunLog read() const {
    std::string log;
    for (const Json& event : events) log += to_json_line(event) + "\n";
    return read(log);
  }

  /// What `dtrain report` prints, with --json and without.
  [[nodiscard]] Json json() const { return Json::parse(to_json_line(summary_json(std::vector{read()}))); }
  [[nodiscard]] std::string text() const { return summary_text(std::vector{read()}); }

  std::string config;
  /// metrics.jsonl as it was recorded.
  std::string saved_log;
  std::vector<Json> events;

 private:
  Scratch folder_;
};

}  // namespace dtrain::report
