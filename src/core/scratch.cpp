#include "dtrain/core/scratch.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "dtrain/core/error.hpp"

namespace dtrain {
namespace {

constexpr const char* kSignOfLife = "locked-while-in-use";

void remove_folder(const fs::path& folder, const Pulse& pulse) {
  for (const fs::path& file : std::vector<fs::path>(fs::recursive_directory_iterator(folder), {})) {
    if (file.filename() != kSignOfLife && !fs::is_directory(file)) fs::remove(file);
    pulse();
  }
  fs::remove_all(folder);
}

void remove_if_abandoned(const fs::path& folder, const Pulse& pulse) {
  struct stat entry{};
  const bool ours =
      ::lstat(folder.c_str(), &entry) == 0 && S_ISDIR(entry.st_mode) && entry.st_uid == geteuid();
  if (!ours || !fs::exists(folder / kSignOfLife)) return;
  if (File(folder / kSignOfLife, File::Mode::update).try_lock() == File::Lock::taken) {
    remove_folder(folder, pulse);
  }
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent, const std::string& kind, Pulse pulse)
    : pulse_(std::move(pulse)) {
  make_folder(parent);
  // With the host, since the folder may be shared after all, and a lock may hold on one node alone.
  const std::string prefix = fmt::format("{}@{}.", kind, host_name());
  for (const fs::path& other : std::vector<fs::path>(fs::directory_iterator(parent), {})) {
    // Another newcomer may be removing it just now.
    if (other.filename().string().starts_with(prefix)) attempt([&] { remove_if_abandoned(other, pulse_); });
  }
  std::string name = fs::absolute(parent) / (prefix + "XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) {
    throw InputError("cannot write in the folder {}: {}. Choose another.", parent.string(), system_message());
  }
  path_ = name;
  // It gets its name only once it is locked.
  if (sign_of_life_.emplace(path_ / "new", File::Mode::update).try_lock() == File::Lock::taken) {
    fs::rename(path_ / "new", path_ / kSignOfLife);
  }
}

ScratchFolder::~ScratchFolder() {
  attempt([&] { remove_folder(path_, pulse_); });
}

}  // namespace dtrain
