#include "dtrain/io/glob.hpp"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::io {
namespace {

using Paths = std::vector<fs::path>;

bool has_wildcard(const fs::path& path) { return path.native().find_first_of("*?[") != std::string::npos; }

/// Whether `path` exists. A broken link counts, so that opening it gives an error instead of a silent skip.
bool is_present(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  if (error == std::errc::permission_denied) {
    throw InputError("cannot look for {}: {}. Get access, or make the pattern leave that folder out.",
                     path.string(), error.message());
  }
  return fs::exists(status);
}

/// Throws if the folder cannot be listed, since otherwise its samples would be left out silently.
Paths entries_matching(const fs::path& folder, const fs::path& pattern) {
  if (!folder.empty() && !is_folder(folder)) return {};
  const fs::path named = folder.empty() ? "." : folder;
  std::error_code error;
  const fs::directory_iterator entries(named, error);
  if (error) {
    throw InputError("cannot list {}: {}. Get access, or make the pattern leave that folder out.",
                     named.string(), error.message());
  }
  Paths found;
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = entry.path().filename();
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0) found.push_back(folder / name);
  }
  return found;
}

/// Returns `top` and all folders below it. Symbolic links are not followed, since they may form a loop.
Paths with_folders_below(const fs::path& top) {
  Paths folders = {top};
  for (size_t i = 0; i < folders.size(); ++i) {
    for (const fs::path& entry : entries_matching(folders[i], "*")) {
      if (fs::is_directory(fs::symlink_status(entry))) folders.push_back(entry);
    }
  }
  return folders;
}

/// The paths inside `folder` that one component of a glob matches.
Paths expand(const fs::path& folder, const fs::path& part) {
  if (is_present(folder / part)) return {folder / part};
  if (part == "**") return with_folders_below(folder);
  return has_wildcard(part) ? entries_matching(folder, part) : Paths{};
}

Paths paths_matching(const fs::path& pattern) {
  std::vector<fs::path> parts(pattern.begin(), pattern.end());
  if (pattern.filename() == "**") parts.emplace_back("*");
  Paths found = {""};
  fs::path so_far;
  for (const fs::path& part : parts) {
    so_far /= part;
    Paths next;
    for (const fs::path& folder : found) std::ranges::move(expand(folder, part), std::back_inserter(next));
    if (next.empty()) {
      throw InputError(
          "no file matches {}{}. Check the pattern; a relative one starts from {}.", pattern.string(),
          so_far == pattern ? "" : ": there is nothing like " + so_far.string(), fs::current_path().string());
    }
    found = std::move(next);
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

bool is_glob(const fs::path& path) {
  std::error_code ignored;
  return has_wildcard(path) && !fs::exists(fs::symlink_status(path, ignored));
}

std::vector<fs::path> files_matching(const fs::path& pattern) {
  const Paths found = paths_matching(pattern);
  Paths files;
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const fs::path& path : found) {
    struct stat status{};
    const bool broken = ::stat(path.c_str(), &status) != 0;
    if (broken || (!S_ISDIR(status.st_mode) && seen.emplace(status.st_dev, status.st_ino).second)) {
      files.push_back(path);
    }
  }
  if (files.empty()) {
    throw InputError("{} matches only folders, such as {}. Name the files in them, as in {}.",
                     pattern.string(), found.front().string(), shell_quote((pattern / "*.h5").string()));
  }
  return files;
}

std::string quoting_hint(std::span<const std::string> operands) {
  if (operands.empty() || !path_exists(operands.back())) return "";
  return " If the shell expanded a pattern for a dataset's files, put it in quotes, as in 'runs/*/sim.h5'.";
}

}  // namespace dtrain::io
