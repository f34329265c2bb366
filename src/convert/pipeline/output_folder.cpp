#include "output_folder.hpp"

#include <cstdlib>

#include "dtrain/io/glob.hpp"
#include "dtrain/shards/dataset_files.hpp"
#include "dtrain/shards/shard.hpp"

namespace dtrain::convert {
namespace {

/// A marker file of this name is in the work folder while the dataset's shards are being replaced.
constexpr std::string_view kReplacingName = "replacing";

/// Whether --force may remove the file: dtrain-shard wrote it, though it may have been damaged since.
bool is_our_shard(const fs::path& file) {
  return file.filename().string().starts_with("shard-") &&
         (!h5::is_hdf5(file) || shards::Shard(file, {}).is_from_shard_tool());
}

void check_destination(const fs::path& folder, bool force) {
  std::error_code error;
  if (!fs::exists(folder, error)) {
    if (error) {
      throw InputError("cannot use the folder {}: {}. Choose another.", folder.string(), error.message());
    }
    return;
  }
  if (!fs::is_directory(folder)) {
    throw InputError("{} is a file, but a folder is needed for shards.", folder.string());
  }
  const fs::path manifest = folder / shards::kManifestName;
  std::vector<fs::path> foreign = shards::shard_files(folder);
  const bool occupied = !foreign.empty() || fs::exists(manifest);
  std::erase_if(foreign, is_our_shard);
  if (fs::exists(manifest) && !shards::Manifest::is_dtrain_manifest(manifest)) foreign.push_back(manifest);
  if (!foreign.empty()) {
    throw InputError(
        "{} was not written by dtrain-shard, and is in the way of a dataset. Choose another folder.",
        foreign.front().string());
  }
  if (occupied && !force && !fs::exists(folder / shards::kUnfinishedName / kReplacingName)) {
    throw InputError("{} already holds a dataset. Choose another folder, or replace it with --force.",
                     folder.string());
  }
}

/// Refuses to overwrite a source, since a failure halfway would leave neither the old dataset nor the new.
void check_not_source(const fs::path& folder, std::span<const fs::path> sources) {
  for (const fs::path& source : sources) {
    const auto is_in_folder = [&](const fs::path& path) {
      std::error_code absent;
      const fs::path real = fs::canonical(path, absent);
      const bool is_shard = shards::has_shard_extension(real) && !fs::is_directory(real, absent);
      return fs::equivalent(is_shard ? real.parent_path() : real, folder, absent);
    };
    if (io::is_glob(source) ? std::ranges::any_of(io::files_matching(source), is_in_folder)
                            : is_in_folder(source)) {
      throw InputError("{} is where the source {} is read from. Choose another folder for the new shards.",
                       folder.string(), source.string());
    }
  }
}

}  // namespace

OutputFolder::OutputFolder(fs::path folder, std::span<const fs::path> sources, bool force)
    : folder_(std::move(folder)), existing_(fs::absolute(folder_)) {
  check_not_source(folder_, sources);
  check_destination(folder_, force);
  while (!fs::exists(existing_)) existing_ = existing_.parent_path();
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

void OutputFolder::publish(const shards::Manifest& manifest, const fs::path& staged,
                           std::span<const std::string> skipped) const {
  io::write_atomically(work_folder() / kReplacingName, "");
  // The manifest is removed first and written last, so that a half-replaced folder never looks valid.
  fs::remove(folder_ / shards::kManifestName);
  fs::remove(folder_ / kSkippedName);
  for (const fs::path& old : shards::shard_files(folder_)) fs::remove(old);
  for (const auto& entry : manifest.shards) fs::rename(staged / entry.file, folder_ / entry.file);
  if (!skipped.empty()) io::write_atomically(folder_ / kSkippedName, join(skipped, "\n") + "\n");
  manifest.write(folder_);
}

void OutputFolder::mark_complete() const { fs::remove(work_folder() / kReplacingName); }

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
  if (fs::exists(work_folder() / kReplacingName, kept)) return;
  fs::remove_all(work_folder(), kept);
  for (fs::path made = fs::absolute(folder_); made != existing_; made = made.parent_path()) {
    fs::remove(made, kept);
  }
}

}  // namespace dtrain::convert
