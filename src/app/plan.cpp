#include <unistd.h>

#include "commands.hpp"
#include "dtrain/preflight/footprint.hpp"
#include "dtrain/preflight/preview.hpp"
#include "dtrain/preflight/probes.hpp"
#include "dtrain/run/config/prepare.hpp"
#include "dtrain/run/period.hpp"

namespace dtrain::app {
namespace {

struct PlanFlags {
  std::vector<int64_t> nodes;
  std::optional<int64_t> ranks_per_node;
  fs::path from;
  fs::path doctor;
  std::optional<double> memory_gb;
  bool no_memory = false;
  bool rates = false;
  bool json = false;

  void declare(config::Keys& keys) {
    keys.add("nodes", nodes,
             "the number of nodes, or a list with commas; by default 1, or as many as the run in --from had")
        .between(1, 16384);
    keys.add("ranks-per-node", ranks_per_node, "",
             "ranks on each node; by default 1, or as many as the run in --from had")
        .between(1, 1024);
    keys.add("from", from, "an earlier run's folder, whose timings are used to estimate this run's time");
    keys.add("doctor", doctor,
             "the doctor.json that dtrain doctor wrote; by default, the one in or beside the --from folder");
    keys.add("memory-gb", memory_gb, "",
             "the memory that a rank may use; by default 80 on a GPU, or a rank's part of this machine's")
        .between(0.001, 1e6);
    keys.add_switch("no-memory", no_memory,
                    "do not estimate memory, for which plan builds the model and runs it");
    keys.add_switch("rates", rates, "also list the learning rate of every step");
    keys.add_switch("json", json, "print one JSON object for each node count");
  }
};

/// The earlier run that --from names, and what `dtrain doctor` measured where it ran.
struct TimedRun {
  report::RunLog run;
  std::optional<report::DoctorResults> doctor;

  static TimedRun read(const PlanFlags& flags) {
    const std::vector<fs::path> folders = report::run_folders(flags.from);
    if (folders.size() > 1) {
      throw InputError("--from {} holds {} runs. Name one of them.", flags.from.string(), folders.size());
    }
    TimedRun measured{.run = report::RunLogReader(folders[0]).read()};
    if (!flags.doctor.empty()) measured.doctor = report::DoctorResults::read(flags.doctor);
    for (const fs::path& near : {folders[0] / "doctor.json", folders[0] / ".." / "doctor.json"}) {
      if (!measured.doctor && fs::exists(near)) measured.doctor = report::DoctorResults::read(near);
    }
    return measured;
  }

  [[nodiscard]] report::Estimate estimate_for(const preflight::Preview& preview, run::Config config) const {
    const bool same_device = doctor && doctor->device == run.timed_launch().device;
    report::Estimate found = report::estimate(preview.workload, run, same_device ? doctor : std::nullopt);
    if (doctor && !same_device) {
      found.notes.emplace_back("doctor's figures are for another device, and are left out.");
    }
    std::vector<std::string> other;
    // Compare the two configs as a run saves them.
    for (fs::path& path : config.data.train) path = fs::absolute(path);
    const config::Keys keys = config.keys();
    for (const config::Key& key : keys.all()) {
      const std::string& name = key.name;
      const bool affects_speed = (name.starts_with("model.") && key.on_resume == config::OnResume::fixed) ||
                                 name == "task" || name == "data.train" || name == "image.size" ||
                                 name == "image.train_size" || name == "run.precision" ||
                                 name == "batch.size" || name == "batch.tokens" || name == "batch.seconds";
      std::error_code absent;
      if (name == "data.train" && fs::equivalent(run.config_value(name), key.write(), absent)) continue;
      // The logs of earlier releases do not have this key.
      if (name == "image.train_size" && !config.image.train_size && run.config_value(name).empty()) continue;
      if (affects_speed && run.config_value(name) != key.write()) other.push_back(name);
    }
    if (preview.start["device"] != run.timed_launch().device) other.emplace_back("run.device");
    if (!other.empty()) {
      found.notes.push_back(
          fmt::format("The run had another {}, so its speed may not carry over.", join(other, ", ")));
    }
    return found;
  }
};

/// Finds the loader cores that a GPU needs: from the earlier run if that was on GPUs, and otherwise, for
/// images, by timing the loader on this machine.
std::optional<report::LoaderSizing> find_loader_sizing(const Dataset& data, const run::Config& config,
                                                       const std::optional<TimedRun>& measured) {
  if (config.run.device.kind == "cpu") return std::nullopt;
  if (auto need = measured ? report::LoaderSizing::measured(measured->run) : std::nullopt) return need;
  mpi::RankStatus status("");
  return preflight::estimate_loader_sizing(
      data,
      {.image = config.image, .augment = config.augment, .for_detection = config.configured_task().detects()},
      config.model, mpi::Group::single_process(status));
}

/// Returns the launches that would start, and those that would be refused. Throws InputError if all would be.
auto plan_launches(const run::Planner& planner, std::span<const int64_t> node_counts,
                   int64_t ranks_per_node) {
  std::vector<run::LaunchPlan> launches;
  std::vector<preflight::PlanReport::Refusal> refusals;
  for (const int64_t nodes : node_counts) {
    try {
      launches.push_back(planner.at(nodes, nodes * ranks_per_node));
    } catch (const Error& error) {
      if (error.blame() != Blame::input) throw;
      refusals.push_back({.nodes = nodes, .message = error.what()});
    }
  }
  if (launches.empty()) throw InputError("{}", refusals.front().message);
  return std::pair(launches, refusals);
}

preflight::ModelFootprint measure_model(const run::Planner& planner, const preflight::PlanReport& report) {
  device::DeviceOptions options = planner.config().run.device;
  options.kind = "cpu";
  if (report.on_gpus) options.precision = "fp32";
  const device::Device cpu = device::open_device(options);
  const run::Plan& plan =
      std::ranges::min_element(report.previews, {}, &preflight::Preview::nodes)->state.plan;
  return preflight::measure_footprint(planner.build_model(), planner.config().model, planner.train(), plan,
                                      cpu);
}

/// Adds each launch's memory to the report. A model that cannot be built or run here leaves it unknown.
void estimate_memory(const run::Planner& planner, std::optional<double> gigabytes,
                     preflight::PlanReport& report) {
  const run::Config& config = planner.config();
  preflight::ModelFootprint model;
  try {
    model = measure_model(planner, report);
  } catch (const std::exception& error) {
    report.why_no_memory = split(message_of(error), "\n").at(0);
    return;
  }
  const int64_t ranks_per_node = report.previews[0].ranks / report.previews[0].nodes;
  report.capacity =
      report.on_gpus ? 80'000'000'000 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / ranks_per_node;
  report.capacity_source =
      report.on_gpus ? "of a GPU (or give --memory-gb)" : "of a rank on this machine (or give --memory-gb)";
  if (gigabytes) {
    report.capacity = std::llround(*gigabytes * 1e9);
    report.capacity_source = "of --memory-gb";
  }
  for (preflight::Preview& preview : report.previews) {
    const run::Plan& plan = preview.state.plan;
    const preflight::MemorySettings settings{
        .ranks = preview.ranks,
        .lanes = plan.lanes,
        .samples = preflight::largest_batch(planner.train(), plan),
        .batch = plan.options.batch,
        .reference_batch = plan.options.scale.reference_batch.value_or(1),
        .optim = config.optim,
        .on_gpus = report.on_gpus,
        .is_reproducible = config.run.device.reproducible,
        .reduces_in_bf16 = config.reduce.precision == "bf16"};
    if (preview.memory.emplace(preflight::MemoryEstimate::of(model, settings)).total <= report.capacity) {
      continue;
    }
    preview.remedy = preflight::MemoryRemedy::find(model, settings, report.capacity);
  }
}

}  // namespace

int plan_command(Arguments arguments) {
  PlanFlags flags;
  config::Keys own;
  flags.declare(own);
  if (config::asks_for_help(arguments)) {
    return print_once(R"(Example: dtrain plan --config my.ini --nodes 1,4,16 --ranks-per-node 8

Usage: dtrain plan [--config FILE] [--section.key VALUE]... [--nodes N,...] [--from RUN] [--json]
Takes the arguments of a run, and says what it would do. It needs no MPI or GPU, and writes nothing.

)" + own.help());
  }
  const std::vector<std::string> of_run = take_own_flags(arguments, own);
  if (!flags.doctor.empty() && flags.from.empty()) {
    throw InputError("--doctor serves the estimates, which need --from RUN too.");
  }
  std::optional<TimedRun> measured;
  report::RunLog::Launch then;
  if (!flags.from.empty()) then = measured.emplace(TimedRun::read(flags)).run.timed_launch();
  const run::Request request = run::read_request(of_run);
  const run::Config& config = request.config;
  const device::DeviceOptions& device = config.run.device;
  const run::Planner planner(request);
  const report::RunLog::Overheads& timed = then.overheads;
  const double save_seconds = timed.stall_seconds / static_cast<double>(std::max<int64_t>(timed.saves, 1));
  const preflight::PreviewOptions options{
      .on_gpus = (device.kind == "auto" ? then.device : device.kind) == "cuda",
      .metric = config.ranking_rule().metric,
      .validate_every = config.data.valid.empty() ? std::nullopt : std::optional(config.valid.every),
      .save_every =
          config.checkpoint.every.value_or(Duration::seconds(run::auto_save_interval(save_seconds))),
      .threads = device.reproducible ? device.threads.value_or(1) : device.threads,
      .bytes_per_gradient = config.bytes_per_gradient()};
  if (flags.nodes.empty()) flags.nodes = {then.nodes};
  const auto loader = find_loader_sizing(*planner.train().data, config, measured);
  const int64_t ranks_per_node = flags.ranks_per_node.value_or(ceil_div(then.ranks, then.nodes));
  const auto [launches, refusals] = plan_launches(planner, flags.nodes, ranks_per_node);
  preflight::PlanReport report{.train = planner.train(),
                               .dir = config.run.dir,
                               .checkpoint = planner.checkpoint(),
                               .timed_run = flags.from,
                               .loader = loader,
                               .previews = preflight::preview_launches(launches, planner.train(), options),
                               .refusals = refusals,
                               .with_rates = flags.rates,
                               .on_gpus = options.on_gpus};
  if (!flags.no_memory) estimate_memory(planner, flags.memory_gb, report);
  for (preflight::Preview& preview : report.previews) {
    if (measured) preview.estimate = measured->estimate_for(preview, planner.config());
  }
  flags.json ? report.print_json() : report.print_text();
  return 0;
}

}  // namespace dtrain::app
