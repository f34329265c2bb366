#include "commands.hpp"
#include "dtrain/telemetry/console.hpp"
#include "model_flags.hpp"

namespace dtrain::app {

constexpr const char* kEvalUsage = R"(Example: dtrain eval runs/a --data data/test

Usage: dtrain eval RUN [--data DIR] [--json] [--out FILE]
Computes exact metrics on any number of ranks. RUN is a checkpoint, or a run's folder, whose best
checkpoint is used. Keys that are not given keep their values from training.

)";

int eval_command(Arguments arguments) {
  ModelFlags flags;
  fs::path data;
  fs::path out;
  bool json = false;
  config::Keys keys = flags.keys();
  keys.add("data", data, "the dataset to evaluate; by default, the run's data.valid");
  keys.add("out", out, "a file for each sample's reference, output and errors: .csv, .jsonl or HDF5");
  keys.add_switch("json", json, "print one JSON object");
  if (config::asks_for_help(arguments)) return print_once(kEvalUsage + keys.help());
  return with_mpi(mpi::kDefaultTimeout, [&](mpi::World& world) {
    const mpi::Group& group = world.all();
    config::CommandLine line;
    group.run_on_all([&] {
      line = config::parse_command_line(arguments, keys);
      keys.apply(line.settings);
      if (line.operands.size() == 1) return;
      throw InputError("eval takes one run folder or checkpoint: dtrain eval RUN [--data DIR]");
    });
    const ChosenCheckpoint chosen = flags.read_together(line.operands[0], line.settings, group);
    const run::Config& config = chosen.saved.config;
    group.run_on_all([&] {
      if (data.empty()) data = config.data.valid;
      if (data.empty()) throw InputError("this run had no data.valid. Name a dataset with --data.");
    });
    world.set_timeout(config.run.timeout.amount);
    const Json event =
        inference::evaluate_dataset(chosen.model(), config.evaluator_options(),
                                    device::open_device(config.run.device, world), data, out, group);
    group.run_on_root([&] {
      telemetry::Console(telemetry::Console::Style::lines)
          .line(json ? to_json_line(event) : tasks::validation_text(event) + tasks::per_target_text(event));
      telemetry::flush_stdout();
    });
  });
}

}  // namespace dtrain::app
