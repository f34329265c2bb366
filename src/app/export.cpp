#include "commands.hpp"
#include "dtrain/mpi/launch.hpp"
#include "model_flags.hpp"

namespace dtrain::app {

int export_command(Arguments arguments) {
  ModelFlags flags;
  fs::path out;
  std::optional<bool> ema;
  config::Keys keys = flags.keys();
  keys.keep_if([](const config::Key& key) {
    return key.name == "average" || key.name == "plugin" || key.name == "model.ops" ||
           key.name == "valid.ema";
  });
  keys.add("out", out, "the file to write, FILE.safetensors");
  keys.add("ema", ema, "auto", "whether to take the moving average of the weights; auto is as in validation");
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: dtrain export runs/a --out model.safetensors

Usage: dtrain export RUN --out FILE.safetensors [--average N] [--ema false]
Writes weights for PyTorch. RUN is a checkpoint, or a run's folder, whose best checkpoint is used.
FILE.json, beside the weights, has the model's sizes, vocabularies, special tokens and feature settings.

)" + keys.help());
  }
  // Exporting needs one process, so under srun or mpirun the other tasks exit.
  if (mpi::LaunchEnvironment::of_this_process().task() != 0) return 0;
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  keys.apply(line.settings);
  if (!out.empty() && out.extension() != ".safetensors") {
    throw InputError(
        "--out {} does not end in .safetensors, the only format that export writes. For ONNX, call "
        "dtrain.to_onnx in Python, as in docs/python.md#deploying-with-onnx.",
        excerpt(out.string()));
  }
  if (line.operands.size() != 1 || out.empty()) {
    throw InputError("export takes one run folder or checkpoint: dtrain export RUN --out FILE.safetensors");
  }
  ChosenCheckpoint chosen = flags.read(line.operands.front(), line.settings);
  run::Config& config = chosen.saved.config;
  if (ema == true && config.optim.ema == 0) {
    throw InputError("{} has no moving average: its run had no optim.ema. Leave --ema out.",
                     chosen.saved.checkpoint.string());
  }
  config.valid.ema = ema.value_or(config.valid.ema);
  const inference::TrainedModel model = chosen.model();
  model.print_source();
  for (const fs::path& file : inference::export_model(model, out)) {
    fmt::print("Wrote {}\n", printable_line(file.string()));
  }
  return 0;
}

}  // namespace dtrain::app
