#include "dtrain/run/staged_data.hpp"

#include <cstdlib>
#include <set>

#include "dtrain/core/units.hpp"
#include "dtrain/io/blocks.hpp"
#include "dtrain/mpi/job.hpp"

namespace dtrain::run {
namespace {

/// Resolves data.stage = auto at each launch, since Slurm's scratch folder differs between allocations.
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

StagedData::StagedData(const fs::path& place, const Datasets& datasets, const mpi::World& world) {
  const Stopwatch watch;
  const mpi::Group& node = world.node();
  mpi::RankStatus& status = node.rank_status();
  status.enter_phase("staging");
  int64_t bytes = 0;
  std::string folder;
  world.all().run_on_all([&] {
    if (!node.is_root()) return;
    for (const auto& [name, dataset] : datasets) {
      for (const fs::path& file : (*dataset)->listing().files) {
        bytes += static_cast<int64_t>(fs::file_size(file));
        status.report_progress();
      }
    }
    folder = folder_.emplace(stage_root(place), "dtrain-stage", status.progress_callback()).path();
    check_space(folder, bytes, status.host());
  });
  folder = node.broadcast(folder);

  world.all().run_on_all([&] {
    int file_number = 0;
    for (const auto& [name, slot] : datasets) {
      std::unique_ptr<Dataset>& dataset = *slot;
      const fs::path own = fs::path(folder) / name;
      const std::vector<fs::path> copies = dataset->listing().paths_of_copies(own);
      // Two of the datasets in data.train may have a file in common.
      std::set<fs::path> made;
      for (size_t i = 0; i < copies.size(); ++i) {
        if (!made.insert(copies[i]).second || file_number++ % node.size() != node.rank()) continue;
        io::make_folder(copies[i].parent_path());
        io::copy_in_blocks(dataset->listing().files[i], copies[i], [&] {
          status.report_progress();
          // Stopping by an error removes the copies, which ending the process would leave on the node's disk.
          if (mpi::job::stop_signal_received()) throw Error("a signal stopped the staging.");
        });
      }
      dataset = dataset->copied_to(own);
    }
  });
  summary_ = fmt::format("{} copied to {} on each node, in {}", bytes_text(bytes), stage_root(place).string(),
                         duration_text(watch.seconds()));
}

}  // namespace dtrain::run
