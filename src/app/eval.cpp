#include "commands.hpp"
#include "dtrain/report/classes.hpp"
#include "dtrain/report/page.hpp"
#include "dtrain/telemetry/console.hpp"
#include "model_flags.hpp"

namespace dtrain::app {
namespace {

constexpr const char* kEvalUsage = R"(Example: dtrain eval runs/a --data data/test

Usage: dtrain eval RUN [--data DIR] [--json] [--out FILE] [--classes] [--page FILE.html]
Computes exact metrics on any number of ranks. RUN is a checkpoint, or a run's folder, whose best
checkpoint is used. Keys that are not given keep their values from training.

)";

/// The flags that say how the scores are shown.
struct EvalOutput {
  bool json = false;
  bool classes = false;
  fs::path page;

  void declare(config::Keys& keys) {
    keys.add_switch("json", json, "print one JSON object");
    keys.add_switch("classes", classes, "also print each class's accuracy or AP, and the confusions");
    keys.add("page", page, "an HTML file for each class's accuracy or AP, and the confusion matrix");
  }

  void check(const tasks::ConfiguredTask& task) const {
    if ((classes || !page.empty()) && !task.kind().has_one_label() && !task.detects()) {
      throw InputError("{} is for a model with classes, but this one's task is {}. Leave it out.",
                       classes ? "--classes" : "--page", task.kind().name);
    }
    if (page.empty()) return;
    report::check_page_name(page, "--page");
    report::check_page_is_replaceable(page);
    io::make_folder(fs::absolute(page).parent_path());
  }

  void show(inference::Evaluation scores, const std::string& source) const {
    constexpr size_t kConfusions = 20;
    std::string text = tasks::validation_text(scores.event) + tasks::per_target_text(scores.event);
    std::optional<metrics::ClassResults> results;
    if (classes || !page.empty()) {
      if (scores.by_class.is_null()) throw InputError("this plug-in's task has no class_results. Add that.");
      results = metrics::ClassResults::from_json(scores.by_class);
    }
    if (results && !page.empty()) report::write_page(page, *results, source, text);
    if (results && classes) {
      text += "\n" + report::classes_text(*results, results->classes.size(), kConfusions);
      text.pop_back();
      scores.event["by_class"] = std::move(scores.by_class);
    }
    if (!page.empty()) text += "\nThe page is " + page.string();
    telemetry::Console(telemetry::Console::Style::lines).line(json ? to_json_line(scores.event) : text);
    telemetry::flush_stdout();
  }
};

}  // namespace

int eval_command(Arguments arguments) {
  ModelFlags flags;
  fs::path data;
  fs::path out;
  EvalOutput output;
  config::Keys keys = flags.keys();
  keys.add("data", data, "the dataset to evaluate; by default, the run's data.valid");
  keys.add("out", out, "a file for each sample's reference, output and errors: .csv, .jsonl or HDF5");
  output.declare(keys);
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
    const inference::TrainedModel model = chosen.model();
    group.run_on_root([&] { output.check(model.task); });
    inference::Evaluation scores = inference::evaluate_dataset(
        model, config.evaluator_options(), device::open_device(config.run.device, world), data, out, group);
    group.run_on_root([&] {
      output.show(std::move(scores), fmt::format("{}, on {}", model.checkpoint.string(), data.string()));
    });
  });
}

}  // namespace dtrain::app
