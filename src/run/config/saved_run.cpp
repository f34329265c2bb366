#include "dtrain/run/config/saved_run.hpp"

#include "dtrain/checkpoint/loading.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/run/config/plugins.hpp"

namespace dtrain::run {

namespace {

/// A model is built before its weights are read, so a config that belies them could take all memory.
bool is_larger_than(const checkpoint::ModelExtent& extent, const SavedRun& saved) {
  const ModelKind* model = saved.config.configured_task().model();
  if (model == nullptr || !model->is_built_in) return false;
  const ModelSizes sizes = saved.config.model.sizes();
  const bool has_rows = has_ids(task_kind(saved.config.task).target);
  const int64_t widest = std::max(sizes.layers > 0 || model->defaults.layers == 0 ? sizes.width : 0,
                                  has_rows && saved.data.has_target ? saved.data.target().ids : 0);
  const bool has_ffn = model->defaults.ffn > 0 || (model->defaults.heads > 0 && sizes.layers > 0);
  const FieldLayout& input = saved.data.input().layout;
  const int64_t inputs = model->concatenates_inputs && !input.encoded ? product(input.shape) : 0;
  return sizes.layers > extent.tensors ||
         std::max({widest, has_ffn ? sizes.ffn : 0, inputs}) > extent.longest_axis;
}

SavedRun parse_header(const fs::path& checkpoint, const checkpoint::CheckpointHeader& header,
                      const checkpoint::ModelExtent& extent) {
  const config::Settings settings = settings_in_checkpoint(header.config, checkpoint);
  use_plugins(settings);
  SavedRun saved{.checkpoint = checkpoint, .config = Config::from_settings(settings)};
  // A run saves what auto came to, so only a checkpoint from before there was such a key has auto.
  if (saved.config.data.normalize == "auto") saved.config.data.normalize = "none";
  try {
    saved.data = DataSpec::from_json(header.data);
    saved.data.script = header.script;
    saved.progress = Progress::from_json(header.progress);
    const bool lacks_script = !saved.config.model.file.empty() && !header.script;
    if (lacks_script) throw InputError("its model.file is missing");
    if (is_larger_than(extent, saved)) throw InputError("its config describes a larger model than it holds");
  } catch (const std::exception& error) {
    throw InputError("{} is damaged ({}). Use an earlier checkpoint.", checkpoint.string(), error.what());
  }
  return saved;
}

}  // namespace

fs::path checkpoint_to_go_on_from(const fs::path& from) {
  const std::vector<fs::path> newest = checkpoint::CheckpointStore(from).candidates();
  if (!newest.empty()) return newest.front();
  if (std::error_code error; fs::is_regular_file(from, error)) {
    // A run that is still going moves its aliases, so prefer the file's numbered name.
    const checkpoint::CheckpointStore store(fs::absolute(from).parent_path().parent_path());
    const fs::path numbered = store.path_of(checkpoint::read_header(from).step);
    return fs::equivalent(from, numbered, error) ? numbered : from;
  }
  throw InputError(
      "run.from: there is no checkpoint {}. Give a file in a run's checkpoints/, or the run's folder.",
      from.string());
}

SavedRun SavedRun::read(const fs::path& checkpoint) {
  const checkpoint::CheckpointHeader header = checkpoint::read_header(checkpoint);
  return parse_header(checkpoint, header, checkpoint::measure_model(checkpoint));
}

SavedRun SavedRun::read(const fs::path& checkpoint, const mpi::Group& group) {
  const checkpoint::CheckpointHeader header = checkpoint::read_header(checkpoint, group);
  checkpoint::ModelExtent extent;
  group.run_on_root([&] { extent = checkpoint::measure_model(checkpoint); });
  group.broadcast(std::as_writable_bytes(std::span(&extent, 1)));
  SavedRun saved;
  group.run_on_all([&] { saved = parse_header(checkpoint, header, extent); });
  return saved;
}

SavedRun SavedRun::branch_from(const fs::path& checkpoint, const mpi::Group& group) {
  SavedRun saved = read(checkpoint, group);
  saved.progress.forget_checkpoints();
  saved.is_branch = true;
  return saved;
}

CheckpointSearch CheckpointSearch::find_newest(const checkpoint::CheckpointStore& store,
                                               const mpi::Group& group) {
  std::vector<fs::path> candidates;
  group.run_on_root([&] { candidates = store.candidates(); });
  CheckpointSearch found;
  std::string findings;
  while (!found.newest_intact) {
    const fs::path file = group.broadcast(candidates.empty() ? "" : candidates.front().string());
    if (file.empty()) break;
    const std::optional<std::string> damage = checkpoint::find_damage(file, group);
    if (!damage) found.newest_intact = file;
    group.run_on_root([&] {
      if (!damage) return;
      std::erase_if(candidates, [&](const fs::path& other) { return fs::equivalent(file, other); });
      found.damaged.push_back(file);
      findings += fmt::format("{} is damaged: {}. ", file.string(), *damage);
    });
  }
  group.run_on_root([&] {
    if (found.damaged.empty()) return;
    if (!found.newest_intact) {
      throw InputError("{}No intact checkpoint is left. Restore one from a backup, or give a new run.dir.",
                       findings);
    }
    found.warnings.push_back(make_warning(
        "damaged_checkpoint", "{}The run resumes from {}. The damaged files are kept, as *.damaged.",
        findings, found.newest_intact->string()));
  });
  return found;
}

}  // namespace dtrain::run
