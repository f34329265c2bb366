#include "commands.hpp"
#include "dtrain/telemetry/console.hpp"
#include "model_flags.hpp"

namespace dtrain::app {

constexpr const char* kEvalUsage = R"(Example: dtrain eval runs/a --data data/test

Usage: dtrain eval RUN [--data DIR] [--json]
Computes exact metrics on any number of ranks. RUN is a checkpoint, or a run's folder, whose best
checkpoint is used. Keys that are not given keep their values from training.

)";

int eval_command(Arguments arguments) {
  ModelFlags flags;
  fs::path data;
  bool json = false;
  Keys keys = flags.keys();
  keys.add("data", data, "the dataset to evaluate; by default, the run's data.valid");
  keys.add_switch("json", json, "print one JSON object");
  if (asks_for_help(arguments)) return print_once(kEvalUsage + keys.help());
  return with_mpi(kDefaultTimeout, [&](World& world) {
    const Group& group = world.all();
    CommandLine line;
    group.together([&] {
      line = parse_command_line(arguments, keys);
      keys.apply(line.settings);
      if (line.operands.size() == 1) return;
      throw InputError("eval takes one run folder or checkpoint: dtrain eval RUN [--data DIR]");
    });
    const ChosenCheckpoint chosen = flags.read_together(line.operands[0], line.settings, group);
    const Config& config = chosen.saved.config;
    group.together([&] {
      if (data.empty()) data = config.data.valid;
      if (data.empty()) throw InputError("this run had no data.valid. Name a dataset with --data.");
    });
    world.set_timeout(config.run.timeout.amount);
    const Json event = evaluate_dataset(chosen.model(), config.evaluator_options(),
                                        device::open_device(config.run.device, world), data, group);
    group.together([&] {
      if (group.is_root()) {
        Console(Console::Style::lines)
            .line(json ? to_line(event) : validation_text(event) + per_target_text(event));
      }
      check_output();
    });
  });
}

}  // namespace dtrain::app
