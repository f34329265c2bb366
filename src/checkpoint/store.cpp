#include "dtrain/checkpoint/store.hpp"

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/io/blocks.hpp"

namespace dtrain::checkpoint {

fs::path CheckpointStore::path_of(int64_t step) const { return folder_ / fmt::format("step-{:08}.h5", step); }

std::vector<fs::path> CheckpointStore::candidates() const {
  std::vector<fs::path> files;
  for (const int64_t step : steps()) files.push_back(path_of(step));
  std::ranges::reverse(files);
  // To save space, a user may have deleted the numbered files and kept only latest.h5 or best.h5.
  for (const char* alias : {"latest.h5", "best.h5"}) {
    if (fs::exists(folder_ / alias)) files.push_back(folder_ / alias);
  }
  return files;
}

void CheckpointStore::publish(int64_t step, const Retention& retention,
                              const ProgressCallback& on_progress) const {
  link_as(step, "latest.h5", on_progress);
  if (!retention.best.empty()) link_as(retention.best.front(), "best.h5", on_progress);
  std::set<int64_t> kept(retention.best.begin(), retention.best.end());
  for (const auto& [epoch, last_step] : retention.epochs) {
    kept.insert(last_step);
    if (last_step == step) link_as(step, fmt::format("epoch-{:04}.h5", epoch), on_progress);
  }
  const std::vector<int64_t> all = steps();
  for (int64_t i = 0; i < std::ssize(all) - retention.last; ++i) {
    on_progress();
    if (!kept.contains(all[i])) fs::remove(path_of(all[i]));
  }
}

void CheckpointStore::clean_up(const std::vector<fs::path>& damaged,
                               const ProgressCallback& on_progress) const {
  const std::vector<fs::path> files(fs::directory_iterator(folder_), {});
  for (const fs::path& file : files) {
    const std::string leaf = file.filename();
    const auto same = [&](const fs::path& other) { return fs::equivalent(file, other); };
    const bool left_over =
        leaf.starts_with('.') && leaf.find(".h5.tmp") != std::string::npos && fs::is_regular_file(file);
    const bool links_to_damaged =
        leaf.ends_with(".h5") && std::ranges::count(damaged, file) == 0 && std::ranges::any_of(damaged, same);
    on_progress();
    if (left_over || links_to_damaged) fs::remove(file);
  }
  for (const fs::path& file : damaged) {
    on_progress();
    fs::rename(file, fs::path(file) += ".damaged");
  }
}

std::vector<int64_t> CheckpointStore::steps() const {
  std::vector<int64_t> found;
  if (!fs::is_directory(folder_)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string stem = entry.path().stem();
    const auto step = stem.starts_with("step-") ? parse_integer(stem.substr(5)) : std::nullopt;
    if (step && entry.path() == path_of(*step)) found.push_back(*step);
  }
  std::ranges::sort(found);
  return found;
}

void CheckpointStore::link_as(int64_t step, const std::string& alias,
                              const ProgressCallback& on_progress) const {
  std::error_code absent;
  if (!fs::exists(path_of(step)) || fs::equivalent(path_of(step), folder_ / alias, absent)) return;
  // A hard link, unlike a symbolic one, is still a checkpoint when it is copied or moved alone.
  io::AtomicFile link(folder_ / alias, io::AtomicFile::Writers::many);
  std::error_code no_hard_links;
  fs::create_hard_link(path_of(step), link.temporary(), no_hard_links);
  if (no_hard_links) io::copy_in_blocks(path_of(step), link.temporary(), on_progress);
  link.commit(on_progress);
}

fs::path checkpoint_to_use(const fs::path& run) {
  std::error_code error;
  if (!fs::exists(run, error)) {
    throw InputError("there is no {}. Give a run's folder, or a checkpoint file.", run.string());
  }
  if (!fs::is_directory(run)) return run;
  const CheckpointStore store(run);
  for (const fs::path& folder : {store.folder(), run}) {
    for (const char* alias : {"best.h5", "latest.h5"}) {
      if (fs::exists(folder / alias)) return folder / alias;
    }
  }
  if (const auto files = store.candidates(); !files.empty()) return files.front();
  throw InputError("{} holds no checkpoint. Give the folder of a run that has saved one.", run.string());
}

}  // namespace dtrain::checkpoint
