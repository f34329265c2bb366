#include "dtrain/train/run.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/train/request.hpp"
#include "dtrain/train/resume.hpp"
#include "dtrain/train/run_folder.hpp"

namespace dtrain {
namespace {

/// Rank 0 chooses the checkpoint, since other nodes may see a folder's listing late.
std::optional<SavedRun> find_saved_run(const fs::path& dir, const Group& group) {
  std::string path;
  group.on_root([&] {
    if (dir.empty()) return;
    const RunFolder folder(dir);
    folder.check_usable();
    path = folder.checkpoints().newest().value_or("");
  });
  path = group.broadcast(path);
  std::optional<SavedRun> saved;
  if (!path.empty()) group.together([&] { saved = SavedRun::read(path); });
  return saved;
}

void check_same_config(Config config, const Group& group) {
  // Nodes may keep their copies of the data in different places.
  config.data.train = "train";
  config.data.valid = config.data.valid.empty() ? "" : "valid";
  const std::string mine = config.keys().ini();
  const std::string first = group.broadcast(mine);
  group.together([&] {
    if (mine == first) return;
    const auto differs = static_cast<size_t>(std::ranges::mismatch(mine, first).in1 - mine.begin());
    const size_t line = mine.rfind('\n', differs - 1) + 1;
    throw InputError("its config differs from rank 0's, at {}. Give every rank the same arguments and files.",
                     excerpt(mine.substr(line, mine.find('\n', line) - line)));
  });
}

void check_same_data(const SavedRun& saved, const Survey& train, const Config& config) {
  if (saved.progress.fingerprint == train.fingerprint) return;
  throw InputError(
      "the training data has changed since {} was written.\n  then: {}\n  now:  {}, at {}\n"
      "Give the same data, or a new run.dir.",
      saved.checkpoint.string(), saved.progress.fingerprint, train.fingerprint, config.data.train.string());
}

/// Only a run that came to the end of its own schedule may be called finished.
void check_not_overshot(const SavedRun& saved, const Plan& plan, const Histogram& histogram) {
  const int64_t step = saved.progress.position.step;
  if (step < plan.schedule.total_steps()) return;
  if (step == Plan::make(saved.config, histogram, plan.buckets.edges()).schedule.total_steps()) return;
  throw InputError(
      "this schedule.length is {}, and the run has already taken {}. Give a longer one, or a new run.dir.",
      counted(plan.schedule.total_steps(), "step"), with_commas(step));
}

Warning idle_gpus(const Device& device) {
  return {
      .kind = "idle_gpus",
      .message = fmt::format("a node has {} that no rank uses. {}", counted(device.idle_gpus, "GPU"),
                             device.torch.is_cpu() ? "To use them, leave run.device at auto."
                                                   : "Start one rank for each GPU, as slurm/train.sh does.")};
}

Warning stale_best(int64_t step) {
  return {.kind = "stale_best",
          .message = fmt::format(
              "with no data.valid, best.h5 stays at step {}, and eval and predict prefer it. For the newest "
              "weights, name checkpoints/latest.h5.",
              with_commas(step))};
}

}  // namespace

Run prepare_run(std::span<const std::string> arguments, World& world) {
  const Group& group = world.all();
  Request request;
  group.together([&] {
    request = read_request(arguments);
    if (request.flags.nodes) check_nodes(*request.flags.nodes, world.nodes(), group.size());
  });
  Config& config = request.config;
  check_same_config(config, group);
  world.set_timeout(config.run.timeout.amount);

  const std::optional<SavedRun> saved = find_saved_run(config.run.dir, group);
  std::vector<Warning> warnings;
  group.together([&] {
    if (saved) {
      continue_from(saved->config, config, request.flags.accept_changes, /*has_checkpoint=*/true);
    } else if (const RunFolder folder(config.run.dir); !config.run.dir.empty() && folder.holds_run()) {
      continue_from(Config::from_file(folder.config_path()), config, request.flags.accept_changes,
                    /*has_checkpoint=*/false);
    }
    warnings = fit_to_launch(config, world.nodes(), group.size(), saved.has_value());
  });
  const Device device = open_device(config.run.device, world);
  if (device.idle_gpus > 0) warnings.push_back(idle_gpus(device));

  Survey train = survey(config.data.train, config, group);
  if (saved) group.together([&] { check_same_data(*saved, train, config); });
  check_lengths(train, config, group);
  std::optional<Survey> valid;
  if (!config.data.valid.empty()) valid = survey(config.data.valid, config, group);
  const DataSpec spec = saved ? saved->data : spec_for_model(train, valid ? &*valid : nullptr, config);
  check_data_fits(spec, train, config.kind(), group);
  if (valid) check_data_fits(spec, *valid, config.kind(), group);

  Progress progress = saved ? saved->progress : Progress{.fingerprint = train.fingerprint};
  const Plan plan = Plan::make(config, train.histogram, progress.bucket_edges);
  progress.bucket_edges = plan.buckets.edges();
  if (saved) group.together([&] { check_not_overshot(*saved, plan, train.histogram); });
  if (progress.best && !valid) warnings.push_back(stale_best(progress.best->step));
  for (const Warning& warning : plan.warnings()) warnings.push_back(warning);
  std::unique_ptr<Task> task;
  group.together([&] { task = config.make_task(spec); });

  return {.config = config,
          .name = request.name,
          .device = device,
          .train = std::move(train),
          .valid = std::move(valid),
          .spec = spec,
          .plan = plan,
          .task = std::move(task),
          .progress = progress,
          .checkpoint = saved ? std::optional(saved->checkpoint) : std::nullopt,
          .warnings = warnings};
}

}  // namespace dtrain
