#include "dtrain/run/stage.hpp"

#include <cstdlib>

#include "dtrain/core/paced.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain {
namespace {

/// Resolves data.stage = auto at each launch, since Slurm's scratch folder has another name in each
/// allocation.
fs::path stage_root(const fs::path& place) {
  if (place != "auto") return place;
  for (const char* name : {"SLURM_TMPDIR", "TMPDIR"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "/tmp";
}

void check_space(const fs::path& folder, int64_t needed, const std::string& host) {
  const auto available = static_cast<int64_t>(fs::space(folder).available);
  if (available >= needed) return;
  throw InputError(
      "staging needs {} in {} on {}, which has {} free. Name a larger disk in data.stage, or give "
      "--data.stage '' to read the shards where they are.",
      bytes_text(needed), folder.parent_path().string(), host, bytes_text(available));
}

}  // namespace

Stage::Stage(const fs::path& place, const Datasets& datasets, const World& world) {
  const Stopwatch watch;
  const Group& node = world.node();
  Activity& activity = node.activity();
  activity.enter("staging");
  int64_t bytes = 0;
  std::string folder;
  world.all().together([&] {
    if (!node.is_root()) return;
    for (const auto& [name, dataset] : datasets) {
      for (const fs::path& file : (*dataset)->listing().files) {
        bytes += static_cast<int64_t>(fs::file_size(file));
        activity.pulse();
      }
    }
    folder = folder_.emplace(stage_root(place), "dtrain-stage", activity.pulser()).path();
    check_space(folder, bytes, activity.host());
  });
  folder = node.broadcast(folder);

  world.all().together([&] {
    int file_number = 0;
    for (const auto& [name, slot] : datasets) {
      std::unique_ptr<Dataset>& dataset = *slot;
      const fs::path own = fs::path(folder) / name;
      const std::vector<fs::path> copies = dataset->listing().copies_in(own);
      for (size_t i = 0; i < copies.size(); ++i) {
        if (file_number++ % node.size() != node.rank()) continue;
        make_folder(copies[i].parent_path());
        copy_in_pieces(dataset->listing().files[i], copies[i], activity.pulser());
      }
      dataset = dataset->copied_to(own);
    }
  });
  summary_ = fmt::format("{} copied to {} on each node, in {}", bytes_text(bytes), stage_root(place).string(),
                         duration_text(watch.seconds()));
}

}  // namespace dtrain
