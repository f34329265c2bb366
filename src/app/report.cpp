#include <set>

#include "commands.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/report/page.hpp"
#include "dtrain/report/summary.hpp"
#include "dtrain/run/traits.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {

int report_command(Arguments arguments) {
  constexpr size_t kMostRuns = 1000;
  bool json = false;
  fs::path out;
  config::Keys keys;
  keys.add("out", out, "where to write the page; by default, report.html in the first RUN");
  keys.add_switch("json", json, "print one JSON object");
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: dtrain report runs/a

Usage: dtrain report RUN... [--json] [--out FILE.html]
Says where a run's time went and what held it back, or compares runs. A RUN may be a sweep's folder.

)" + keys.help());
  }
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  keys.apply(line.settings);
  if (line.operands.empty()) throw InputError("report takes one or more run folders: dtrain report RUN...");
  if (!out.empty()) report::check_page_name(out);
  if (mpi::LaunchEnvironment::of_this_process().task() != 0) return 0;

  std::vector<fs::path> folders;
  std::set<fs::path> seen;
  for (const std::string& operand : line.operands) {
    for (const fs::path& folder : report::run_folders(operand)) {
      if (seen.insert(fs::canonical(folder)).second) folders.push_back(folder);
    }
  }
  if (folders.size() > kMostRuns) {
    throw InputError("these are {} runs, and a report takes {}. Name fewer.", folders.size(), kMostRuns);
  }
  std::vector<report::RunLog> runs;
  for (const fs::path& folder : folders) {
    try {
      runs.push_back(run::with_traits(report::RunLogReader(folder).read()));
    } catch (const InputError& error) {
      // Skip an unreadable run among several, so that a sweep's run that never began does not hide the rest.
      if (folders.size() == 1) throw;
      telemetry::Console(telemetry::Console::Style::lines)
          .warning(fmt::format("{} is left out: {}", printable_line(folder.string()), error.what()));
    }
  }
  if (runs.empty()) throw InputError("none of these runs can be read. Name one that has begun.");

  fmt::print("{}",
             json ? to_json_line(report::summary_json(runs)) + "\n" : printable(report::summary_text(runs)));
  telemetry::flush_stdout();
  if (out.empty()) {
    out = (fs::is_directory(line.operands[0]) ? fs::path(line.operands[0]) : folders[0]) / "report.html";
  }
  try {
    report::write_page(out, runs);
  } catch (const std::exception& error) {
    throw InputError("{} To have the page elsewhere, give --out FILE.html.", message_of(error));
  }
  if (!json) fmt::print("\nThe page is {}\n", printable_line(out.string()));
  return 0;
}

}  // namespace dtrain::app
