#include <ATen/ATen.h>

#include "commands.hpp"
#include "dtrain/inference/drawing.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "dtrain/telemetry/console.hpp"

namespace dtrain::app {
namespace {

Json tensor_stats(const std::string& name, const at::Tensor& tensor) {
  Json json = {{"name", name},
               {"type", tensor.is_floating_point() ? "float32" : "int64"},
               {"shape", tensor.sizes().vec()}};
  if (tensor.numel() == 0) return json;
  const at::Tensor values = tensor.to(at::kDouble);
  json.update({{"min", values.min().item<double>()},
               {"mean", values.mean().item<double>()},
               {"max", values.max().item<double>()}});
  return json;
}

/// Takes the first samples of each dataset in turn, until the batch is full.
std::vector<int64_t> first_batch(const run::DatasetInfo& train, const sampling::BatchConfig& batch) {
  std::vector<int64_t> positions;
  for (int64_t longest = 1, i = 0; std::ssize(positions) < train.data->size(); ++i) {
    for (const run::DatasetPart& part : train.parts) {
      if (i >= part.positions.size()) continue;
      const Sample sample = train.data->at(part.positions.begin + i);
      longest = std::max(longest, train.kind.length(*sample.shard, sample.index));
      if (std::ssize(positions) >= batch.capacity(longest)) return positions;
      positions.push_back(sample.position);
    }
  }
  return positions;
}

void inspect(run::Request request, bool as_json, const inference::SheetRequest& sheet, mpi::World& world) {
  // Inspecting must not resume a run, lock its folder, stage or cache data, or use a GPU.
  run::Config& config = request.config;
  config.run.dir.clear();
  config.run.from.clear();
  config.data.stage.clear();
  config.data.cache_gb = 0;
  config.run.device.kind = "cpu";
  const run::Run run = run::prepare_run(request, world);
  world.all().run_on_root([&] {
    const Dataset& data = *run.data.train.data;
    const std::vector<int64_t> positions = first_batch(run.data.train, config.batch);
    const Task& task = *run.model.task;
    const schedule::Schedule& schedule = run.state.plan.schedule;
    const Collation how{
        .epoch = step::augmentation_key(config.run.seed, 0),
        .closing = schedule.total_steps() <= config.augment.mosaic_off.in_steps(schedule.steps_per_epoch())};
    const Batch batch = task.collate(Samples(data, positions), how);
    Json tensors = Json::array();
    for (const auto& [name, tensor] : task.view(batch)) tensors.push_back(tensor_stats(name, tensor));
    Json shown = {{"samples", positions.size()}, {"tensors", tensors}};
    if (!sheet.file.empty()) {
      shown["drawn"] = inference::draw_samples(sheet, config.configured_task(), task, run.model.spec, data,
                                               how, batch.samples);
    }

    telemetry::Console console(telemetry::Console::Style::lines);
    if (as_json) return console.line(to_json_line(shown));
    console.line(fmt::format("A batch of the first {} of {}, as the model and its loss get it:",
                             pluralize(batch.samples, "sample"), run.data.train.path.string()));
    for (const Json& one : tensors) {
      console.line(fmt::format("  {:<16} {:<8} {:<22} min {:<10.4g} mean {:<10.4g} max {:.4g}",
                               one["name"].get<std::string>(), one["type"].get<std::string>(),
                               shape_text(one["shape"].get<std::vector<int64_t>>()), one.value("min", NAN),
                               one.value("mean", NAN), one.value("max", NAN)));
    }
    if (sheet.file.empty()) return;
    console.line(fmt::format("Drew {} in {}", pluralize(shown["drawn"], "sample"), sheet.file.string()));
  });
}

}  // namespace

int inspect_command(Arguments arguments) {
  bool as_json = false;
  inference::SheetRequest sheet;
  std::optional<int64_t> samples;
  config::Keys own;
  own.add("draw", sheet.file, "a PNG file for a sheet of augmented training images with their labels");
  own.add("samples", samples, "auto", "how many images the sheet has; auto is 16").between(1, 256);
  own.add_switch("json", as_json, "print one JSON object");
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: dtrain inspect --config my.ini --draw sheet.png

Usage: dtrain inspect [--config FILE] [--section.key VALUE]... [--draw FILE.png [--samples N]] [--json]
Takes the arguments of a run, and shows the tensors of a batch as its model would get them.

)" + own.help());
  }
  const run::Request request = run::read_request(take_own_flags(arguments, own));
  if (samples && sheet.file.empty()) throw InputError("--samples is for a sheet. Also give --draw FILE.png.");
  sheet.samples = samples.value_or(sheet.samples);
  if (!sheet.file.empty()) sheet.check();
  return with_mpi(request.config.run.timeout.amount,
                  [&](mpi::World& world) { inspect(request, as_json, sheet, world); });
}

}  // namespace dtrain::app
