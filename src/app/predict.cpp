#include "commands.hpp"
#include "dtrain/metrics/detection.hpp"
#include "dtrain/mpi/launch.hpp"
#include "model_flags.hpp"

namespace dtrain::app {
namespace {

constexpr const char* kPredictUsage = R"(Example: dtrain predict runs/a photo.jpg

Usage: dtrain predict RUN [INPUT...] [--json | --out FILE]
       dtrain predict RUN --data PATH [--json | --out FILE]
Prints one line for each input. RUN is a checkpoint, or a run's folder, whose best checkpoint is used.
An INPUT is text, a list of numbers, a file with one of those on each line, an image, an audio file,
a folder or a .txt list of images or audio files, a table with the model's columns, or shards. With
no INPUT, lines are read from standard input. Keys that are not given keep their values from training.

)";

/// Gives the request its inputs, and throws InputError if its flags do not go together.
void set_inputs(inference::PredictRequest& request, std::span<const std::string> inputs) {
  if (!request.data.empty() && !inputs.empty()) {
    throw InputError("--data takes the place of INPUT. Give one or the other.");
  }
  if (request.json && !request.out.empty()) {
    throw InputError("--json is for printed answers. Leave it out, and give an --out that ends in .jsonl.");
  }
  if (!request.drawings.empty() && !(request.data.empty() && request.out.empty())) {
    throw InputError(
        "--draw works in one process only. Give the dataset as an INPUT, not with --data or --out.");
  }
  // With --out, a mistyped path must not be taken for a sentence.
  if (!request.out.empty() && inputs.size() == 1 && inputs.front() != "-") {
    request.data = inputs.front();
  } else if (request.data.empty()) {
    request.operands.assign(inputs.begin(), inputs.end());
    if (inputs.empty()) request.operands.emplace_back("-");
  }
}

/// COCO's results file is there to be scored, so it keeps the detections that validation keeps, unless the
/// command line says otherwise.
void keep_scored_detections(run::Config& config, const config::Settings& given) {
  config::Settings settings = {
      {.key = "decode.min_score", .value = fmt::format("{}", metrics::kMinScore)},
      {.key = "decode.max_objects", .value = std::to_string(metrics::kMaxDetections)}};
  std::erase_if(settings, [&](const config::Setting& setting) {
    return std::ranges::count(given, setting.key, &config::Setting::key) > 0;
  });
  config.keys().apply(settings);
}

}  // namespace

int predict_command(Arguments arguments) {
  ModelFlags flags;
  inference::PredictRequest request;
  config::Keys keys = flags.keys();
  keys.add("data", request.data,
           "a dataset, a table or a file of lines to predict on all ranks, in place of INPUT");
  keys.add("out", request.out,
           "a file for the answers, each with its input's name and its details: .csv, .jsonl or HDF5; "
           "or for task detect .json, which is COCO's results file");
  keys.add_switch("json", request.json, "print each answer as a JSON object, with details such as its score");
  keys.add(
      "draw", request.drawings,
      "for task detect, a folder in which to write each INPUT as a JPEG, with its boxes, names and scores");
  if (config::asks_for_help(arguments)) return print_once(kPredictUsage + keys.help());
  const config::CommandLine line = config::parse_command_line(arguments, keys);
  if (line.operands.empty()) {
    throw InputError("predict needs a run folder or a checkpoint: dtrain predict RUN [INPUT...]");
  }
  keys.apply(line.settings);
  set_inputs(request, std::span(line.operands).subspan(1));
  if (!request.data.empty() || !request.out.empty()) {
    return with_mpi(mpi::kDefaultTimeout, [&](mpi::World& world) {
      ChosenCheckpoint chosen = flags.read_together(line.operands.front(), line.settings, world.all());
      if (request.writes_coco_results()) keep_scored_detections(chosen.saved.config, line.settings);
      const run::RunConfig& run = chosen.saved.config.run;
      world.set_timeout(run.timeout.amount);
      inference::predict(chosen.model(), device::open_device(run.device, world), request, world.all());
    });
  }
  // Otherwise predicting needs one process, so under srun or mpirun the other tasks exit.
  if (mpi::LaunchEnvironment::of_this_process().task() != 0) return 0;
  const ChosenCheckpoint chosen = flags.read(line.operands.front(), line.settings);
  mpi::RankStatus status("");
  inference::predict(chosen.model(), device::open_device(chosen.saved.config.run.device), request,
                     mpi::Group::single_process(status));
  return 0;
}

}  // namespace dtrain::app
