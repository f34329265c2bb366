#include "dtrain/run/config/prepare.hpp"

#include <cstdlib>

#include "dtrain/mpi/launch.hpp"
#include "dtrain/ops/kernel_check.hpp"
#include "dtrain/run/advice.hpp"
#include "dtrain/run/run_folder.hpp"
#include "run/config/resolve.hpp"
#include "run/initial_weights.hpp"

namespace dtrain::run {
namespace {

/// Locks run.dir if it exists, and reads the checkpoint to resume from. Rank 0 chooses that checkpoint, since
/// other nodes may see a folder's listing late.
std::optional<SavedRun> lock_and_find_checkpoint(FolderClaim& claim, const mpi::Group& group,
                                                 std::vector<Warning>& warnings) {
  CheckpointSearch search;
  group.run_on_root([&] {
    if (std::error_code absent; !fs::is_directory(claim.dir, absent)) return;
    const RunFolder folder(claim.dir);
    claim.lock = folder.lock(group.rank_status().progress_callback());
    folder.check_usable();
    search = CheckpointSearch::find_newest(folder.checkpoints(), group.rank_status().progress_callback());
  });
  claim.damaged = search.damaged;
  append(warnings, search.warnings);
  const std::string path = group.broadcast(search.newest_intact.value_or(""));
  std::optional<SavedRun> saved;
  if (path.empty()) return saved;
  claim.checkpoint = path;
  group.run_on_all([&] { claim.saved_optimizer = saved.emplace(SavedRun::read(path)).config.optim.name; });
  return saved;
}

void check_same_config(Config config, const mpi::Group& group) {
  // Nodes may keep their copies of the data in different places.
  config.data.train = "train";
  config.data.valid = config.data.valid.empty() ? "" : "valid";
  config.data.stage = config.data.stage.empty() ? "" : "stage";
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

/// Runs a check of the nodes' hardware. If a requeued job fails it, an earlier allocation passed it and the
/// next may too. So the failure is blamed on the cluster, which lets the job script try again.
template <class Check>
auto run_node_check(bool resuming, Check check) {
  try {
    return check();
  } catch (const mpi::SharedError& error) {
    if (!resuming || std::getenv("SLURM_RESTART_COUNT") == nullptr) throw;
    throw mpi::SharedError(error.what(), Blame::cluster);
  }
}

std::unique_ptr<StagedData> stage_data(const fs::path& place, RunData& data, const mpi::World& world) {
  StagedData::Datasets datasets = {{"train", &data.train.data}};
  for (size_t i = 0; i < data.valid.size(); ++i) {
    datasets[i == 0 ? "valid" : fmt::format("valid-{}", i)] = &data.valid[i].data;
  }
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

DataSpec spec_for_new_model(const tasks::ConfiguredTask& task, const RunData& data, bool normalizes_targets,
                            const mpi::Group& group) {
  const auto valid = c10::fmap(data.valid, [](const DatasetInfo& set) { return set.spec; });
  DataSpec spec = task.spec_for_model(data.train.spec, valid);
  if (normalizes_targets) compute_target_statistics(*data.train.data, spec.fields[kTarget], group);
  return spec;
}

/// Reads model.file on rank 0 and broadcasts it, so that every rank has the same model.
std::shared_ptr<const std::string> read_script(const fs::path& file, const mpi::Group& group) {
  std::string bytes;
  group.run_on_root([&] {
    if (std::error_code error; !fs::is_regular_file(file, error)) {
      throw InputError("model.file: there is no file {}. Write it with torch.jit.script(model).save(...).",
                       file.string());
    }
    bytes = io::read_file(file);
  });
  return std::make_shared<const std::string>(group.broadcast(std::move(bytes)));
}

/// Builds the task and its model. For a new run, rank 0 then loads the weights of model.init.
RunModel build_model(const tasks::ConfiguredTask& task, const DataSpec& spec, bool resuming,
                     const mpi::Group& group, std::vector<Warning>& warnings) {
  const ModelConfig& config = task.setup().model;
  RunModel model{.spec = spec};
  if (!config.file.empty() && !resuming) model.spec.script = read_script(config.file, group);
  group.run_on_all([&] { model.task = task.make(model.spec); });
  model.fields = model.task->describe_fields();
  if (model.fields.empty()) model.fields = task.describe_fields(spec);
  group.run_on_root([&] {
    if (resuming && spec.script) append(warnings, warn_of_changed_model_file(config.file, *spec.script));
    if (resuming || config.init.empty()) return;
    model.initial_weights = load_initial_weights(model.task->model(), config, model.spec,
                                                 group.rank_status().progress_callback(), warnings);
  });
  return model;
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
  const std::optional<SavedRun> saved = lock_and_find_checkpoint(folder, group, warnings);
  group.run_on_all([&] {
    resolve_fields(request.config, saved);
    append(warnings, resolve_for_launch(request, saved, world.nodes(), group.size()));
  });
  device::Device device =
      run_node_check(saved.has_value(), [&] { return device::open_device(config.run.device, world); });
  if (device.kernels == "cuda" && ops::has_cuda_kernels()) device.numerics += ", dtrain's kernels";

  group.rank_status().enter_phase("scanning the data");
  const tasks::ConfiguredTask task = config.configured_task();
  RunData data{.train = scan_training_set(config, saved, group, warnings),
               .valid = scan_validation_sets(config, group)};
  const DataSpec spec =
      saved ? saved->data : spec_for_new_model(task, data, config.data.normalize == "target", group);
  check_data_fits(spec, data.train, group);
  for (const DatasetInfo& set : data.valid) check_data_fits(spec, set, group);

  std::optional<RunState> resolved_state;
  group.run_on_all([&] { resolved_state = start_or_resume(saved, config, data.train, data.valid); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `run_on_all` throws unless it is set.
  RunState& state = *resolved_state;
  state.progress.bucket_edges = state.plan.buckets.edges();
  state.progress.device = device.numerics;

  append(warnings, state.plan.warnings());
  append(warnings, warn_of_launch(device, config.data.workers, world));
  append(warnings, warn_of_large_chunks(data.train, config.data));
  if (data.valid.empty()) append(warnings, warn_of_stale_best(state.progress.best));
  if (saved && config.run.device.reproducible) {
    append(warnings, warn_of_changed_device(saved->progress.device, device.numerics));
  }
  if (saved) append(warnings, warn_of_new_optimizer(folder.saved_optimizer, config.optim.name));
  append(warnings, warn_of_no_mosaic(config.augment, state.plan.schedule));
  append(warnings, warn_of_idle_workers(config.data, ceil_div(state.plan.lanes, group.size())));

  group.rank_status().enter_phase("building the model");
  RunModel model = build_model(task, spec, saved.has_value(), group, warnings);
  if (config.data.cache_gb > 0 && !state.finished) {
    data.cache = share_image_cache(config.data.cache_gb, data.train, world);
  }
  if (!config.data.stage.empty() && !state.finished) {
    data.stage =
        run_node_check(saved.has_value(), [&] { return stage_data(config.data.stage, data, world); });
  }
  return {.folder = std::move(folder),
          .device = device,
          .data = std::move(data),
          .model = std::move(model),
          .state = state,
          .warnings = warnings};
}

}  // namespace dtrain::run
