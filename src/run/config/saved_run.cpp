#include "dtrain/run/config/saved_run.hpp"

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/config/settings.hpp"

namespace dtrain::run {

SavedRun SavedRun::read(const fs::path& checkpoint) {
  const checkpoint::CheckpointHeader header = checkpoint::read_header(checkpoint);
  const config::Settings settings = config::parse_ini(header.config, checkpoint.string() + ", in its config");
  SavedRun saved{.checkpoint = checkpoint, .config = Config::from_settings(settings)};
  try {
    saved.data = DataSpec::from_json(header.data);
    saved.data.script = header.script;
    saved.progress = Progress::from_json(header.progress);
    const bool lacks_script = !saved.config.model.file.empty() && !header.script;
    if (lacks_script) throw InputError("its TorchScript model is missing");
  } catch (const std::exception& error) {
    throw InputError("{} is damaged ({}). Use an earlier checkpoint.", checkpoint.string(), error.what());
  }
  return saved;
}

CheckpointSearch CheckpointSearch::find_newest(const checkpoint::CheckpointStore& store,
                                               const ProgressCallback& on_progress) {
  CheckpointSearch found;
  std::string findings;
  for (const fs::path& file : store.candidates()) {
    const auto is_same_file = [&](const fs::path& other) { return fs::equivalent(file, other); };
    if (std::ranges::any_of(found.damaged, is_same_file)) continue;
    const std::optional<std::string> damage = checkpoint::find_damage(file, on_progress);
    if (!damage) {
      found.newest_intact = file;
      break;
    }
    found.damaged.push_back(file);
    findings += fmt::format("{} is damaged: {}. ", file.string(), *damage);
  }
  if (found.damaged.empty()) return found;
  if (!found.newest_intact) {
    throw InputError("{}No intact checkpoint is left. Restore one from a backup, or give a new run.dir.",
                     findings);
  }
  found.warnings.push_back(make_warning(
      "damaged_checkpoint", "{}The run resumes from {}. The damaged files are kept, as *.damaged.", findings,
      found.newest_intact->string()));
  return found;
}

}  // namespace dtrain::run
