// The dtrain-shard program. It links neither Torch nor MPI, so it starts quickly on a login node.
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "dtrain/config/settings.hpp"
#include "dtrain/convert/conversion.hpp"
#include "dtrain/convert/inspect.hpp"
#include "dtrain/core/background.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/text_table.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {
namespace {

using Arguments = std::span<const std::string>;

void print_usage() {
  fmt::print(
      "dtrain-shard converts data into HDF5 shards for dtrain. For example:\n\n"
      "  dtrain-shard images photos/train --out data/train\n"
      "  dtrain-shard images photos/valid --out data/valid --like data/train\n"
      "  dtrain-shard table iris.csv --target species --out data/iris\n\n"
      "Usage:\n"
      "  dtrain-shard KIND SOURCE... --out DIR   converts; dtrain-shard KIND --help lists the flags\n"
      "  dtrain-shard inspect DIR [--json]       shows a dataset's size, fields and first sample\n"
      "  dtrain-shard verify DIR                 checks every sample against its checksum\n\n"
      "Kinds:\n");
  for (const convert::ImporterKind& kind : convert::importer_kinds()) {
    fmt::print("  {:<26} {}\n", kind.name + " " + join(kind.sources, " "), kind.summary);
  }
}

/// Shows a conversion's progress while this object lives: as a bar on a terminal, or else as a few lines.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(const convert::ConversionProgress& progress) : progress_(progress) {}

 private:
  double show() {
    constexpr double kSecondsBetweenBars = 0.2;
    constexpr double kSecondsBetweenLines = 30;
    const convert::ConversionProgress::Snapshot now = progress_.snapshot();
    const double fraction =
        now.total > 0 ? static_cast<double>(now.done) / static_cast<double>(now.total) : 0;
    if (now.stage != stage_) since_stage_.lap();
    stage_ = now.stage;
    std::string caption = now.stage;
    if (now.total == 0 && now.done > 0) caption += ": " + with_commas(now.done);
    if (fraction > 0) caption += ", eta " + duration_text(since_stage_.seconds() * (1 - fraction) / fraction);
    console_.progress(fraction, caption);
    if (!console_.has_bar() && since_line_.seconds() >= kSecondsBetweenLines) {
      console_.line(now.total > 0 ? fmt::format("{:.0f}% {}", 100 * fraction, caption) : caption);
      since_line_.lap();
    }
    return kSecondsBetweenBars;
  }

  const convert::ConversionProgress& progress_;
  telemetry::Console console_{isatty(STDOUT_FILENO) != 0 ? telemetry::Console::Style::bar
                                                         : telemetry::Console::Style::lines};
  std::string stage_;
  Stopwatch since_stage_;
  Stopwatch since_line_;
  PeriodicThread ticker_{[this] { return show(); }};
};

void run_importer(const convert::ImporterKind& kind, Arguments arguments) {
  const std::unique_ptr<convert::Importer> importer = kind.make();
  convert::ConversionOptions options;
  config::Keys keys;
  options.declare(keys);
  importer->declare(keys);
  if (config::asks_for_help(arguments)) {
    fmt::print("dtrain-shard {} {} --out DIR\nConverts {}.\n\n{}", kind.name, join(kind.sources, " "),
               kind.summary, keys.help());
    return;
  }
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  keys.apply(line.settings);
  // A closed pipe must not end the conversion. Unlike SIG_IGN, a handler is not passed on to commands.
  const auto on_closed_pipe = std::signal(SIGPIPE, [](int /*signal*/) {});
  convert::ConversionProgress progress;
  std::optional<ProgressDisplay> display(std::in_place, progress);
  const std::vector<std::string> notes = convert::run_conversion(
      kind, *importer, {line.operands.begin(), line.operands.end()}, options, progress);
  display.reset();
  std::signal(SIGPIPE, on_closed_pipe);
  for (const std::string& note : notes) fmt::print("{}\n", printable_line(note));
}

void inspect_or_verify(const std::string& command, Arguments arguments) {
  if (config::asks_for_help(arguments)) return print_usage();
  bool json = false;
  config::Keys keys;
  keys.add_switch("json", json, "print one JSON object");
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  keys.apply(line.settings);
  if (line.operands.size() != 1) {
    throw InputError("{0} takes one dataset, as in: dtrain-shard {0} data/train", command);
  }
  if (command == "verify") {
    const std::string verdict = convert::verify(line.operands[0]);
    fmt::print("{}\n",
               json ? to_json_line({{"verified", true}, {"message", verdict}}) : printable_line(verdict));
    return;
  }
  const Json inspection = convert::inspect(line.operands[0]);
  fmt::print("{}", json ? to_json_line(inspection) + "\n" : printable(convert::inspection_text(inspection)));
}

void run(Arguments arguments) {
  if (arguments.empty()) throw InputError("say what to do. dtrain-shard --help lists the commands.");
  const std::string& command = arguments.front();
  if (command == "--help" || command == "-h" || command == "help") return print_usage();
  if (command == "--version") return fmt::print("dtrain-shard {}\n", DTRAIN_VERSION);
  if (command == "inspect" || command == "verify") return inspect_or_verify(command, arguments.subspan(1));
  std::vector<std::string> known = {"inspect", "verify"};
  for (const convert::ImporterKind& kind : convert::importer_kinds()) {
    if (kind.name == command) return run_importer(kind, arguments.subspan(1));
    known.push_back(kind.name);
  }
  throw InputError("unknown command {}.{} There are: {}.", excerpt(command), did_you_mean(command, known),
                   join(known, ", "));
}

}  // namespace
}  // namespace dtrain::app

int main(int argc, char** argv) {
  // Raise glibc's thresholds, or each sample's buffers are returned to the kernel and page-faulted in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  // If a standard stream is closed, a data file would get its descriptor, and the progress lines with it.
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  try {
    dtrain::app::run(std::vector<std::string>(argv + 1, argv + argc));
    dtrain::telemetry::flush_stdout();
    return 0;
  } catch (const std::bad_alloc&) {
    dtrain::telemetry::print_error("dtrain-shard", "there is too little memory. Give the job more.");
    return 1;
  } catch (const std::exception& error) {
    dtrain::telemetry::print_error("dtrain-shard", error.what());
    return dtrain::exit_status(error);
  }
}
