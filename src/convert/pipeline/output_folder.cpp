#include "output_folder.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <cstdlib>
#include <set>

#include "dtrain/io/glob.hpp"
#include "dtrain/shards/dataset_files.hpp"
#include "dtrain/shards/shard.hpp"

namespace dtrain::convert {
namespace {

/// A marker of this name is in the work folder while new shards are moved in. It identifies the command.
constexpr std::string_view kReplacingName = "replacing";
/// The old dataset waits in this subfolder of the work folder until the new one is in place.
constexpr std::string_view kOldName = "replaced-dataset";

bool is_named_like(const fs::path& file, const std::string& pattern) {
  return fnmatch(pattern.c_str(), file.filename().c_str(), FNM_EXTMATCH) == 0;
}

/// Whether the file has a name that a conversion gives to its work, or to a temporary copy of that.
bool is_work_file(const fs::path& file) {
  return is_named_like(file, "?(.)@(piece-+([0-9])|done-+([0-9])-of-+([0-9])|learnt|shards)-" +
                                 std::string(16, '?') + "?(.tmp*)") ||
         is_named_like(file, "@(.spill-*|.replacing.tmp)");
}

bool is_entry(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

/// Returns the files that replacing a dataset would touch, with the manifest last.
std::vector<fs::path> files_of_dataset(const fs::path& folder) {
  std::vector<fs::path> files = shards::shard_files(folder);
  for (const std::string_view name : {OutputFolder::kSkippedName, shards::kManifestName}) {
    if (is_entry(folder / name)) files.push_back(folder / name);
  }
  return files;
}

/// Returns the first of a folder's `files` that does not belong to a dataset that dtrain-shard wrote there.
std::optional<fs::path> first_foreign(const fs::path& folder, std::span<const fs::path> files) {
  std::set<fs::path> listed;
  // A damaged manifest lists nothing, and each shard must then show by itself where it came from.
  catch_exception([&] {
    const shards::Manifest manifest = shards::Manifest::read(folder).value_or(shards::Manifest{});
    for (const shards::Manifest::Entry& entry : manifest.shards) listed.insert(folder / entry.file);
  });
  const auto is_ours = [&](const fs::path& file) {
    if (is_folder(file)) return false;
    if (file.filename() == shards::kManifestName) return shards::Manifest::is_dtrain_manifest(file);
    if (file.filename() == OutputFolder::kSkippedName) return files.size() > 1;
    if (listed.empty() ? !is_named_like(file, "shard-+([0-9]).h5") : !listed.contains(file)) return false;
    return h5::is_hdf5(file) ? shards::Shard(file, {}).is_from_shard_tool() : !listed.empty();
  };
  const auto foreign = std::ranges::find_if_not(files, is_ours);
  return foreign == files.end() ? std::nullopt : std::optional(*foreign);
}

/// Refuses to replace a source, without which the new dataset could not be made again.
void check_not_source(const fs::path& folder, std::span<const fs::path> sources) {
  for (const fs::path& source : sources) {
    const auto is_in_folder = [&](const fs::path& path) {
      std::error_code absent;
      const fs::path real = fs::canonical(path, absent);
      const bool is_replaced =
          (shards::has_shard_extension(real) || real.filename() == OutputFolder::kSkippedName ||
           real.filename() == shards::kManifestName) &&
          !is_folder(real);
      return fs::equivalent(is_replaced ? real.parent_path() : real, folder, absent);
    };
    if (io::is_glob(source) ? std::ranges::any_of(io::files_matching(source), is_in_folder)
                            : is_in_folder(source)) {
      throw InputError("{} is where the source {} is read from. Choose another folder for the new shards.",
                       folder.string(), source.string());
    }
  }
}

void move_into(const fs::path& folder, std::span<const fs::path> files) {
  for (const fs::path& file : files) {
    std::error_code error;
    fs::rename(file, folder / file.filename(), error);
    if (error) throw Error("cannot move {} into {}: {}.", file.string(), folder.string(), error.message());
  }
  io::File(folder, io::File::Mode::read).sync();
}

}  // namespace

OutputFolder::OutputFolder(fs::path folder, std::span<const fs::path> sources, bool force, RandomKey command)
    : folder_(std::move(folder)),
      sources_(sources.begin(), sources.end()),
      force_(force),
      command_(fmt::format("{:016x}", command.bits())),
      existing_(fs::absolute(folder_)) {
  while (!path_exists(existing_)) existing_ = existing_.parent_path();
}

void OutputFolder::check() const {
  check_not_source(folder_, sources_);
  std::error_code error;
  if (!fs::exists(folder_, error)) {
    if (error) {
      throw InputError("cannot use the folder {}: {}. Choose another.", folder_.string(), error.message());
    }
    return;
  }
  if (!fs::is_directory(folder_)) {
    throw InputError("{} is a file, but a folder is needed for shards.", folder_.string());
  }
  const std::vector<fs::path> files = files_of_dataset(folder_);
  // A half-replaced folder is checked once it has been recovered.
  if (files.empty() || is_half_replaced()) return;
  if (const std::optional<fs::path> foreign = first_foreign(folder_, files)) {
    throw InputError(
        "{} was not written by dtrain-shard as part of a dataset here, and is in the way of one. Move it "
        "away, or choose another folder.",
        foreign->string());
  }
  if (!force_ && !was_written_by_this_command()) {
    throw InputError("{} already holds a dataset. Choose another folder, or replace it with --force.",
                     folder_.string());
  }
}

void OutputFolder::open(bool shared) {
  io::make_folder(folder_);
  io::make_folder(work_folder());
  try {
    if (!shared) lock_.emplace(work_folder());
  } catch (const InputError&) {
    throw Error("another dtrain-shard is writing to {}. Let it end, or choose another folder.",
                folder_.string());
  }
}

fs::path OutputFolder::marker_path(WorkShare part, RandomKey key) const {
  // Markers left by an earlier Slurm job array must not make this array look finished too early.
  if (const char* array = std::getenv("SLURM_ARRAY_JOB_ID")) key = key.with(array);
  return work_folder() / fmt::format("done-{}-of-{}-{:016x}", part.index + 1, part.count, key.bits());
}

void OutputFolder::mark_started(WorkShare part, RandomKey key) const { fs::remove(marker_path(part, key)); }

bool OutputFolder::mark_done(WorkShare part, RandomKey key) const {
  io::write_atomically(marker_path(part, key), "");
  for (part.index = 0; part.index < part.count; ++part.index) {
    if (!fs::exists(marker_path(part, key))) return false;
  }
  // If two processes finish at once, only one can remove the first marker, and that one writes the shards.
  for (part.index = 0; part.index < part.count; ++part.index) {
    if (!fs::remove(marker_path(part, key)) && part.index == 0) return false;
  }
  return true;
}

bool OutputFolder::was_written_by_this_command() const {
  const fs::path marker = work_folder() / kReplacingName;
  return path_exists(marker) && io::read_file(marker) == command_;
}

bool OutputFolder::is_half_replaced() const {
  return !is_entry(folder_ / shards::kManifestName) &&
         (path_exists(work_folder() / kReplacingName) || path_exists(work_folder() / kOldName));
}

void OutputFolder::recover(bool training_set_is_half_replaced) const {
  if (is_half_replaced() || (training_set_is_half_replaced && was_written_by_this_command())) restore_old();
}

void OutputFolder::set_old_aside() const {
  std::vector<fs::path> files = files_of_dataset(folder_);
  // The manifest leaves first and arrives last, so that a half-replaced folder never looks valid.
  std::ranges::reverse(files);
  fs::create_directory(work_folder() / kOldName);
  move_into(work_folder() / kOldName, files);
  io::write_atomically(work_folder() / kReplacingName, command_);
}

void OutputFolder::move_in(const fs::path& staged) const { move_into(folder_, files_of_dataset(staged)); }

void OutputFolder::restore_old() const {
  // The marker is written once all old files have left, so with it, the folder's shards are new ones.
  if (path_exists(work_folder() / kReplacingName)) {
    fs::remove(folder_ / shards::kManifestName);
    fs::remove(folder_ / kSkippedName);
    for (const fs::path& file : shards::shard_files(folder_)) {
      if (!first_foreign(folder_, std::span(&file, 1))) fs::remove(file);
    }
    fs::remove(work_folder() / kReplacingName);
  }
  const fs::path old = work_folder() / kOldName;
  if (!path_exists(old)) return;
  const std::vector<fs::path> files = files_of_dataset(old);
  if (const auto taken = std::ranges::find_if(
          files, [&](const fs::path& file) { return is_entry(folder_ / file.filename()); });
      taken != files.end()) {
    throw InputError("{} is in the way of the earlier dataset, which waits in {}. Move it away.",
                     (folder_ / taken->filename()).string(), old.string());
  }
  move_into(folder_, files);
  fs::remove(old);
}

void OutputFolder::discard_old() const {
  fs::remove_all(work_folder() / kOldName);
  fs::remove(work_folder() / kReplacingName);
}

int64_t OutputFolder::work_bytes() const {
  int64_t bytes = 0;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(work_folder(), ignored)) {
    if (entry.is_regular_file(ignored)) bytes += static_cast<int64_t>(entry.file_size(ignored));
  }
  return bytes;
}

void OutputFolder::clean_up() {
  if (!lock_) return;
  lock_.reset();
  std::error_code kept;
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(work_folder(), kept), {})) {
    if (is_work_file(file)) fs::remove_all(file, kept);
  }
  // Unlike fs::remove, rmdir removes nothing but an empty folder.
  ::rmdir(work_folder().c_str());
  for (fs::path made = fs::absolute(folder_); made != existing_; made = made.parent_path()) {
    ::rmdir(made.c_str());
  }
}

}  // namespace dtrain::convert
