#include "dtrain/inference/predict.hpp"

#include "commands.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/mpi/launch.hpp"
#include "model_flags.hpp"

namespace dtrain::app {

namespace {

struct PredictFlags {
  fs::path data;
  fs::path out;
  fs::path draw;
  ModelFlags model;

  Keys keys() {
    Keys all = model.keys();
    all.add("data", data, "a dataset to predict on all ranks, in place of INPUT");
    all.add("out", out, "with --data, an HDF5 file for the answers, in the order of the samples");
    all.add("draw", draw, "for detect: a folder for a JPEG of each INPUT with its boxes");
    return all;
  }
};

}  // namespace

int predict_command(Arguments arguments) {
  PredictFlags flags;
  const Keys keys = flags.keys();
  if (asks_for_help(arguments)) {
    return print_once(
        "dtrain predict RUN [INPUT...]\n"
        "dtrain predict RUN --data DIR [--out FILE.h5]\n"
        "One line of output for each input, from a checkpoint or a run folder's best. An INPUT is text, a\n"
        "list of numbers, a file with one of those on each line, a picture, a sound file, a .txt file that\n"
        "lists pictures or sound files, or shards. With none, lines are read from standard input. Keys that\n"
        "are not given are as they were in training.\n\n" +
        keys.help());
  }
  const CommandLine line = parse_command_line(arguments, keys);
  if (line.operands.empty()) {
    throw InputError("predict needs a run folder or a checkpoint: dtrain predict RUN [INPUT...]");
  }
  keys.apply(line.settings);
  if (flags.data.empty() ? !flags.out.empty() : line.operands.size() > 1) {
    throw InputError(
        "--data and --out are for one dataset, with no other INPUT: dtrain predict RUN --data DIR --out "
        "FILE.h5");
  }
  if (!flags.data.empty() && !flags.draw.empty()) {
    throw InputError("--draw is one process's work. Give the dataset as an INPUT, not with --data.");
  }
  if (!flags.data.empty()) {
    return with_mpi(kDefaultTimeout, [&](World& world) {
      const ChosenCheckpoint chosen =
          flags.model.read_together(line.operands.front(), line.settings, world.all());
      const RunConfig& run = chosen.saved.config.run;
      world.set_timeout(run.timeout.amount);
      predict_dataset(chosen.model(), device::open_device(run.device, world), flags.data, flags.out,
                      world.all());
    });
  }
  // Without --data, predicting is one process's work, even under a launcher.
  if (Launch::of_this_process().task() != 0) return 0;
  const ChosenCheckpoint chosen = flags.model.read(line.operands.front(), line.settings);
  predict_operands(chosen.model(), device::open_device(chosen.saved.config.run.device),
                   std::span(line.operands).subspan(1), flags.draw);
  return 0;
}

}  // namespace dtrain::app
