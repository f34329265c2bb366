#include "dtrain/inference/eval.hpp"

#include "commands.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/telemetry/console.hpp"
#include "model_flags.hpp"

namespace dtrain::app {
namespace {

struct EvalFlags {
  fs::path data;
  bool json = false;
  ModelFlags model;

  Keys keys() {
    Keys all = model.keys();
    all.add("data", data, "the dataset to evaluate; by default, the run's data.valid");
    all.add_switch("json", json, "print one JSON object");
    return all;
  }
};

void evaluate(Arguments arguments, World& world) {
  const Group& group = world.all();
  EvalFlags flags;
  CommandLine line;
  group.together([&] {
    const Keys keys = flags.keys();
    line = parse_command_line(arguments, keys);
    keys.apply(line.settings);
    if (line.operands.size() != 1) {
      throw InputError("eval takes one run folder or checkpoint: dtrain eval RUN [--data DIR]");
    }
  });
  const ChosenCheckpoint chosen = flags.model.read_together(line.operands[0], line.settings, group);
  group.together([&] {
    if (flags.data.empty()) flags.data = chosen.saved.config.data.valid;
    if (flags.data.empty()) throw InputError("this run had no data.valid. Name a dataset with --data.");
  });
  const Config& config = chosen.saved.config;
  world.set_timeout(config.run.timeout.amount);
  const Json event = evaluate_dataset(chosen.model(), config.evaluator_options(),
                                      device::open_device(config.run.device, world), flags.data, group);
  if (group.is_root()) {
    Console(Console::Style::lines)
        .line(flags.json ? to_line(event) : validation_text(event) + per_target_text(event));
  }
  group.together(check_output);
}

}  // namespace

int eval_command(Arguments arguments) {
  if (asks_for_help(arguments)) {
    return print_once(
        "dtrain eval RUN [--data DIR] [--json]\nExact metrics of a checkpoint, or of a run folder's best, on "
        "any number of ranks.\n"
        "Keys that are not given are as they were in training.\n\n" +
        EvalFlags().keys().help());
  }
  return with_mpi(kDefaultTimeout, [&](World& world) { evaluate(arguments, world); });
}

}  // namespace dtrain::app
