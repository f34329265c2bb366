#include "dtrain/checkpoint/store.hpp"

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/io/blocks.hpp"

namespace dtrain::checkpoint {
namespace {

/// A hard link, unlike a symbolic one, is still a checkpoint when it is copied or moved alone.
void link_or_copy(const fs::path& file, const fs::path& name, const ProgressCallback& on_progress) {
  io::AtomicFile link(name, io::AtomicFile::Writers::many);
  std::error_code no_hard_links;
  fs::create_hard_link(file, link.temporary(), no_hard_links);
  if (no_hard_links) io::copy_in_blocks(file, link.temporary(), on_progress);
  link.commit(on_progress);
}

/// Returns the step that a file states, or -1 if it is no checkpoint or is damaged.
int64_t stated_step(const fs::path& file) {
  int64_t step = -1;
  catch_exception([&] { step = h5::Reader(file).read_attribute("step").value_or(-1); });
  return step;
}

/// Returns the checksums of a checkpoint's weights, or "" if it has none or they cannot be read.
std::string weight_checksums(const fs::path& file) {
  std::string listed;
  catch_exception([&] {
    const nlohmann::json checksums = parse_json_table(h5::Reader(file).read_text("checksums"));
    for (const auto& [name, crc] : checksums.items()) listed += name.starts_with("model/") ? crc.dump() : "";
  });
  return listed;
}

}  // namespace

fs::path CheckpointStore::path_of(int64_t step) const { return folder_ / fmt::format("step-{:08}.h5", step); }

std::vector<fs::path> CheckpointStore::candidates() const {
  std::multimap<int64_t, fs::path, std::greater<>> by_step;
  for (const int64_t step : steps()) by_step.emplace(step, path_of(step));
  // To save space, a user may have deleted numbered files and kept only their aliases. But an alias that is
  // ahead of latest.h5 and of every numbered file is left from steps that the user has undone.
  const int64_t newest =
      std::max(by_step.empty() ? -1 : by_step.begin()->first, stated_step(folder_ / "latest.h5"));
  for (const fs::path& alias : aliases()) {
    const int64_t step = stated_step(alias);
    if (step <= newest || newest < 0) by_step.emplace(step, alias);
  }
  std::vector<fs::path> files;
  for (const auto& [step, file] : by_step) files.push_back(file);
  return files;
}

std::vector<fs::path> CheckpointStore::aliases() const {
  std::vector<fs::path> found;
  if (!fs::is_directory(folder_)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string stem = entry.path().stem();
    const bool of_an_epoch = stem.starts_with("epoch-") && parse_integer(stem.substr(6));
    if (entry.path().extension() == ".h5" &&
        (stem == "latest" || stem == "best" || stem == "before-cooldown" || of_an_epoch)) {
      found.push_back(entry.path());
    }
  }
  // At one step, latest.h5 comes first, since only that alias follows a second save of the step.
  std::ranges::sort(found, std::greater());
  return found;
}

void CheckpointStore::publish(int64_t step, const Retention& retention,
                              const ProgressCallback& on_progress) const {
  link_as(step, "latest.h5", step, on_progress);
  if (retention.best) {
    link_as(*retention.best, "best.h5", step, on_progress);
  } else if (fs::exists(folder_ / "best.h5")) {
    preserve(folder_ / "best.h5", step, on_progress);
    on_progress();
    fs::remove(folder_ / "best.h5");
  }
  if (retention.before_cooldown == step) link_as(step, "before-cooldown.h5", step, on_progress);
  for (const auto& [epoch, last_step] : retention.epochs) {
    if (last_step == step) link_as(step, fmt::format("epoch-{:04}.h5", epoch), step, on_progress);
  }
  for (const int64_t expired : retention.expired) {
    on_progress();
    fs::remove(path_of(expired));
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
    fs::rename(file, io::unused_name(fs::path(file) += ".damaged"));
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

void CheckpointStore::link_as(int64_t step, const std::string& alias, int64_t newest,
                              const ProgressCallback& on_progress) const {
  std::error_code absent;
  if (!fs::exists(path_of(step)) || fs::equivalent(path_of(step), folder_ / alias, absent)) return;
  if (fs::exists(folder_ / alias)) preserve(folder_ / alias, newest, on_progress);
  link_or_copy(path_of(step), folder_ / alias, on_progress);
}

void CheckpointStore::preserve(const fs::path& alias, int64_t newest,
                               const ProgressCallback& on_progress) const {
  const int64_t step = stated_step(alias);
  const fs::path numbered = path_of(step);
  const bool has_number = step >= 0 && fs::exists(numbered);
  if (step >= 0 && step <= newest && !has_number) return link_or_copy(alias, numbered, on_progress);
  if (has_number &&
      (fs::equivalent(alias, numbered) || weight_checksums(alias) == weight_checksums(numbered))) {
    return;
  }
  link_or_copy(alias, io::unused_name(fs::path(alias) += ".replaced"), on_progress);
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
  if (fs::exists(run / "config.json") || fs::exists(run / "model.safetensors")) {
    throw InputError(
        "{} holds a model's weights, as from Hugging Face, but no run of dtrain. To train from them, give "
        "the model in --model.file or --model.name, and this folder in --model.init.",
        run.string());
  }
  throw InputError("{} holds no checkpoint. Give the folder of a run that has saved one.", run.string());
}

}  // namespace dtrain::checkpoint
