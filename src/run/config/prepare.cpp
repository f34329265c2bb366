#include "dtrain/run/config/prepare.hpp"

#include <cstdlib>

#include "dtrain/mpi/launch.hpp"
#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/run/advice.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/resolve.hpp"
#include "run/weights/new_model.hpp"

namespace dtrain::run {
namespace {

void check_is_no_file(const fs::path& dir) {
  if (std::error_code error; !fs::is_regular_file(dir, error)) return;
  throw InputError(
      "run.dir {} is a file. Give a run's folder; or to go on from a checkpoint, give it in --run.from.",
      dir.string());
}

/// Refuses a new run.from within the run that is being resumed, since the run would not go back to it.
void check_is_not_own_checkpoint(const Config& config, const SavedRun& saved) {
  const fs::path& from = config.run.from;
  if (from.empty() || is_saved_path(from, saved.config.run.from)) return;
  std::error_code error;
  if (!fs::equivalent(fs::absolute(from).parent_path(), config.run.dir / "checkpoints", error)) return;
  throw InputError(
      "run.from {} belongs to the run in run.dir, which it must leave untouched. Give a new run.dir.",
      from.string());
}

/// Locks run.dir if it exists, and reads the checkpoint to resume from.
std::optional<SavedRun> lock_and_find_checkpoint(const Config& config, FolderClaim& claim,
                                                 const mpi::Group& group, std::vector<Warning>& warnings) {
  group.run_on_root([&] {
    check_is_no_file(config.run.dir);
    if (std::error_code absent; !fs::is_directory(claim.dir, absent)) return;
    const RunFolder folder(claim.dir);
    claim.lock = folder.lock(group.rank_status().progress_callback());
    folder.check_usable();
  });
  CheckpointSearch search;
  if (group.first_rank_where(claim.lock != nullptr)) {
    search = CheckpointSearch::find_newest(RunFolder(claim.dir).checkpoints(), group);
  }
  claim.damaged = search.damaged;
  append(warnings, search.warnings);
  std::optional<SavedRun> saved;
  if (search.newest_intact) {
    saved = SavedRun::read(*search.newest_intact, group);
    group.run_on_root([&] { check_is_not_own_checkpoint(config, *saved); });
  } else if (!config.run.from.empty()) {
    std::string path;
    group.run_on_root([&] { path = checkpoint_to_go_on_from(config.run.from); });
    saved = SavedRun::branch_from(group.broadcast(path), group);
  }
  if (!saved) return saved;
  claim.checkpoint = saved->checkpoint;
  claim.saved_optimizer = saved->config.optim.name;
  claim.is_branch = saved->is_branch;
  return saved;
}

void check_same_config(Config config, const mpi::Group& group) {
  // Nodes may keep their copies of the data in different places.
  config.data.train = {"train"};
  config.data.valid = config.data.valid.empty() ? "" : "valid";
  config.data.stage = config.data.stage.empty() ? "" : "stage";
  config.augment.noise = config.augment.has_noise() ? "noise" : "";
  for (ValidConfig::Set& set : config.valid.sets) set.path = "set";
  const std::string mine = config.keys().ini();
  const std::string first = group.broadcast(mine);
  group.run_on_all([&] {
    if (mine == first) return;
    const auto differs = static_cast<size_t>(std::ranges::mismatch(mine, first).in1 - mine.begin());
    const size_t line = mine.rfind('\n', differs - 1) + 1;
    throw InputError("its config differs from rank 0's, at {}. Give every rank the same arguments and files.",
                     excerpt(mine.substr(line, mine.find('\n', line) - line)));
  });
}

/// Runs a check of the nodes' hardware or of the data. If a requeued job fails it, an earlier allocation
/// passed it and the next may too. So the failure is blamed on the cluster, which lets the job script try
/// again.
template <class Check>
auto run_node_check(bool has_run, Check check) {
  try {
    return check();
  } catch (const mpi::SharedError& error) {
    const bool is_requeued =
        std::getenv("SLURM_RESTART_COUNT") != nullptr || std::getenv("DTRAIN_FIRST_JOB") != nullptr;
    if (!has_run || !is_requeued) throw;
    throw mpi::SharedError(error.what(), Blame::cluster);
  }
}

std::unique_ptr<StagedData> stage_data(const fs::path& place, RunData& data, const mpi::World& world) {
  StagedData::Datasets datasets = {{"train", &data.train.data}};
  for (size_t i = 0; i < data.valid.size(); ++i) {
    datasets[i == 0 ? "valid" : fmt::format("valid-{}", i)] = &data.valid[i].data;
  }
  if (data.noise) datasets["noise"] = &data.noise->data;
  return std::make_unique<StagedData>(place, datasets, world);
}

std::unique_ptr<loader::ImageCache> share_image_cache(double gigabytes, const DatasetInfo& train,
                                                      const mpi::World& world) {
  const mpi::Group& node = world.node();
  std::unique_ptr<loader::ImageCache> cache;
  world.all().run_on_all([&] {
    if (!train.spec.has_images()) {
      throw InputError(
          "data.cache_gb keeps decoded images, and this data has no encoded ones. To hold its files in "
          "memory, give --data.stage /dev/shm.");
    }
    const auto bytes = static_cast<int64_t>(gigabytes * 1e9);
    if (node.is_root()) cache = loader::ImageCache::create(bytes, train.data->size());
  });
  const std::string address = node.broadcast(node.is_root() ? cache->address() : "");
  world.all().run_on_all([&] {
    if (!node.is_root()) cache = loader::ImageCache::attach(address);
  });
  if (node.is_root()) cache->seal();
  return cache;
}

/// Ranks that have lost their GPUs would crawl on, and use up the allocation.
void check_has_gpus_again(const SavedRun& saved, const Config& config, const device::Device& device) {
  if (device.is_gpu() || config.run.device.kind != "auto" || !saved.progress.device.starts_with("cuda")) {
    return;
  }
  throw mpi::SharedError(
      fmt::format(
          "this run last trained on {}, but this launch has no GPU. Ask for GPUs, or give --run.device cpu "
          "to go on without.",
          excerpt(saved.progress.device)),
      Blame::input);
}

}  // namespace

Run prepare_run(Request& request, const mpi::World& world) {
  const mpi::Group& group = world.all();
  const Config& config = request.config;
  group.run_on_all([&] {
    if (request.nodes) mpi::check_nodes(*request.nodes, world.nodes(), group.size());
  });
  check_same_config(config, group);

  group.rank_status().enter_phase("finding a checkpoint");
  std::vector<Warning> warnings;
  FolderClaim folder{.dir = config.run.dir, .name = request.name};
  const std::optional<SavedRun> saved = lock_and_find_checkpoint(config, folder, group, warnings);
  resolve_fields(request, saved, group);
  group.run_on_all(
      [&] { append(warnings, resolve_for_launch(request, saved, world.nodes(), group.size())); });
  // The field names that model.init brings are known only now.
  check_same_config(config, group);
  const bool has_run = group.first_rank_where(folder.lock && RunFolder(folder.dir).holds_run()).has_value();
  device::Device device =
      run_node_check(has_run, [&] { return device::open_device(config.run.device, world); });
  if (device.kernels == "cuda" && ops::has_cuda_kernels()) device.numerics += ", dtrain's kernels";

  group.rank_status().enter_phase("scanning the data");
  const tasks::ConfiguredTask task = config.configured_task();
  RunData data;
  run_node_check(has_run, [&] {
    data.train = scan_training_set(config, saved, group, warnings);
    data.valid = scan_validation_sets(config, saved, data.train, group, warnings);
    data.noise = open_noise_of_run(request, saved, group);
  });

  const BatchLimit limit =
      resolve_batch_limit(config, saved, data.train, ceil_div(group.size(), world.nodes()), group);
  std::optional<RunState> resolved_state;
  group.run_on_all([&] { resolved_state = start_or_resume(saved, config, limit, data.train, data.valid); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `run_on_all` throws unless it is set.
  RunState& state = *resolved_state;
  if (saved && !state.finished) {
    run_node_check(has_run, [&] { check_has_gpus_again(*saved, config, device); });
  }
  state.progress.bucket_edges = state.plan.buckets.edges();
  state.progress.device = device.numerics;
  state.progress.noise_fingerprint = data.noise ? data.noise->fingerprint : "";

  append(warnings, state.plan.warnings());
  append(warnings, warn_of_launch(device, config.data.workers, world));
  append(warnings, warn_of_large_chunks(data.train, config.data));
  if (saved && config.run.device.reproducible) {
    append(warnings, warn_of_changed_device(saved->progress.device, device.numerics));
  }
  if (saved) append(warnings, warn_of_new_optimizer(folder.saved_optimizer, config.optim.name));
  append(warnings, warn_of_no_mosaic(config.augment, state.plan.schedule));
  append(warnings, warn_of_idle_workers(config.data, ceil_div(state.plan.lanes, group.size())));

  group.rank_status().enter_phase("building the model");
  RunModel model = saved ? rebuild_model(task, saved->data, data, group, warnings)
                         : build_new_model(task, data, group, warnings);
  request.config.data.normalize = task.normalize_in(model.spec);
  if (config.data.cache_gb > 0 && !state.finished) {
    data.cache = share_image_cache(config.data.cache_gb, data.train, world);
  }
  if (!config.data.stage.empty() && !state.finished) {
    data.stage = run_node_check(has_run, [&] { return stage_data(config.data.stage, data, world); });
  }
  return {.folder = std::move(folder),
          .device = device,
          .data = std::move(data),
          .model = std::move(model),
          .state = state,
          .warnings = warnings};
}

}  // namespace dtrain::run
