#include "dtrain/checkpoint/store.hpp"

#include <algorithm>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain {

fs::path CheckpointStore::path_of(int64_t step) const { return folder_ / fmt::format("step-{:08}.h5", step); }

std::optional<fs::path> CheckpointStore::newest() const {
  const std::vector<int64_t> all = steps();
  if (!all.empty()) return path_of(all.back());
  // To save space, a user may have kept only these.
  for (const char* alias : {"latest.h5", "best.h5"}) {
    if (fs::exists(folder_ / alias)) return folder_ / alias;
  }
  return std::nullopt;
}

void CheckpointStore::publish(int64_t step, std::optional<int64_t> best_step, int64_t keep) const {
  name(step, "latest.h5");
  if (best_step) name(*best_step, "best.h5");
  const std::vector<int64_t> all = steps();
  for (int64_t i = 0; i < std::ssize(all) - keep; ++i) {
    if (all[i] != best_step) fs::remove(path_of(all[i]));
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

void CheckpointStore::name(int64_t step, const std::string& alias) const {
  if (!fs::exists(path_of(step))) return;
  // A hard link, unlike a symbolic one, is still a checkpoint when it is copied or moved alone.
  AtomicFile link(folder_ / alias);
  std::error_code no_hard_links;
  fs::create_hard_link(path_of(step), link.temporary(), no_hard_links);
  if (no_hard_links) fs::copy_file(path_of(step), link.temporary());
  link.commit();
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
  if (const auto newest = store.newest()) return *newest;
  throw InputError("{} holds no checkpoint. Give the folder of a run that has saved one.", run.string());
}

}  // namespace dtrain
