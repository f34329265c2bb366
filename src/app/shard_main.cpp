// dtrain-shard. It links neither Torch nor MPI, so it starts at once on a login node.
#include <algorithm>

#include "dtrain/config/settings.hpp"
#include "dtrain/convert/conversion.hpp"
#include "dtrain/convert/inspect.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain {
namespace {

using Arguments = std::span<const std::string>;

void print_usage() {
  fmt::print(
      "Turns data into HDF5 shards for dtrain.\n\n"
      "  dtrain-shard KIND SOURCE... --out DIR [--shards N] [--like TRAIN_DIR]\n"
      "  dtrain-shard inspect DIR [--json]    counts, fields and a sample\n"
      "  dtrain-shard verify DIR              reads every sample against its checksum\n\n"
      "Kinds (dtrain-shard KIND --help lists the flags of each):\n");
  for (const ImporterKind& kind : importer_kinds()) {
    fmt::print("  {:<22} {}\n", kind.name + " " + join(kind.sources, " "), kind.summary);
  }
}

void run_importer(const ImporterKind& kind, Arguments arguments) {
  const std::unique_ptr<Importer> importer = kind.make();
  ConversionOptions options;
  Keys keys;
  options.declare(keys);
  importer->declare(keys);
  if (asks_for_help(arguments)) {
    fmt::print("dtrain-shard {} {} --out DIR\nShards {}.\n\n{}", kind.name, join(kind.sources, " "),
               kind.summary, keys.help());
    return;
  }
  const CommandLine line = parse_command_line(arguments, keys);
  keys.apply(line.settings);
  for (const std::string& note :
       convert(kind, *importer, {line.operands.begin(), line.operands.end()}, options)) {
    fmt::print("{}\n", note);
  }
}

void run_reader(const std::string& command, Arguments arguments) {
  if (asks_for_help(arguments)) return print_usage();
  bool json = false;
  Keys keys;
  keys.add_switch("json", json, "print one JSON object");
  const CommandLine line = parse_command_line(arguments, keys);
  keys.apply(line.settings);
  if (line.operands.size() != 1) {
    throw InputError("{0} takes one dataset, as in: dtrain-shard {0} data/train", command);
  }
  if (command == "verify") {
    const std::string verdict = verify(line.operands[0]);
    fmt::print("{}\n", json ? to_line({{"verified", true}, {"message", verdict}}) : verdict);
    return;
  }
  const Json inspection = inspect(line.operands[0]);
  fmt::print("{}", json ? to_line(inspection) + "\n" : inspection_text(inspection));
}

void run(Arguments arguments) {
  if (arguments.empty()) throw InputError("say what to do. dtrain-shard --help lists the commands.");
  const std::string& command = arguments.front();
  if (command == "--help" || command == "-h" || command == "help") return print_usage();
  if (command == "--version") return fmt::print("dtrain-shard {}\n", DTRAIN_VERSION);
  if (command == "inspect" || command == "verify") return run_reader(command, arguments.subspan(1));
  std::vector<std::string> known = {"inspect", "verify"};
  for (const ImporterKind& kind : importer_kinds()) {
    if (kind.name == command) return run_importer(kind, arguments.subspan(1));
    known.push_back(kind.name);
  }
  throw InputError("unknown command {}. Did you mean {}? There are: {}.", excerpt(command),
                   nearest(command, known), join(known, ", "));
}

}  // namespace
}  // namespace dtrain

int main(int argc, char** argv) {
  try {
    dtrain::run(std::vector<std::string>(argv + 1, argv + argc));
    dtrain::check_output();
    return 0;
  } catch (const std::exception& error) {
    dtrain::print_error("dtrain-shard", error.what());
    return dtrain::exit_status(error);
  }
}
