#include "dtrain/io/scratch_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "dtrain/core/error.hpp"

namespace dtrain::io {
namespace {

constexpr const char* kLockFileName = "locked-while-in-use";

void remove_folder(const fs::path& folder, const ProgressCallback& on_progress) {
  for (const fs::path& file : std::vector<fs::path>(fs::recursive_directory_iterator(folder), {})) {
    if (file.filename() != kLockFileName && !fs::is_directory(file)) fs::remove(file);
    on_progress();
  }
  fs::remove_all(folder);
}

void remove_if_abandoned(const fs::path& folder, const ProgressCallback& on_progress) {
  struct stat entry{};
  const bool ours =
      ::lstat(folder.c_str(), &entry) == 0 && S_ISDIR(entry.st_mode) && entry.st_uid == geteuid();
  if (!ours || !fs::exists(folder / kLockFileName)) return;
  if (File(folder / kLockFileName, File::Mode::update).try_lock() == File::Lock::taken) {
    remove_folder(folder, on_progress);
  }
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent, const std::string& kind, ProgressCallback on_progress)
    : on_progress_(std::move(on_progress)) {
  make_folder(parent);
  // The name includes the host, since `parent` may be shared between nodes while locks are node-local.
  const std::string prefix = fmt::format("{}@{}.", kind, host_name());
  for (const fs::path& other : std::vector<fs::path>(fs::directory_iterator(parent), {})) {
    if (!other.filename().string().starts_with(prefix)) continue;
    // Errors are ignored, since another process may be removing the same abandoned folder right now.
    catch_exception([&] { remove_if_abandoned(other, on_progress_); });
  }
  std::string name = fs::absolute(parent) / (prefix + "XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) {
    throw InputError("cannot write in the folder {}: {}. Choose another.", parent.string(), errno_message());
  }
  path_ = name;
  // Lock the file before giving it its real name, or another process could take this folder for abandoned.
  if (lock_file_.emplace(path_ / "new", File::Mode::update).try_lock() == File::Lock::taken) {
    fs::rename(path_ / "new", path_ / kLockFileName);
  }
}

ScratchFolder::~ScratchFolder() {
  catch_exception([&] { remove_folder(path_, on_progress_); });
}

}  // namespace dtrain::io
