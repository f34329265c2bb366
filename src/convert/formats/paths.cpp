#include "paths.hpp"

#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kLongestPath = 4096;

bool could_be_path(std::string_view written) {
  return !written.empty() && written.size() <= kLongestPath && written.find('\0') == std::string_view::npos;
}

std::string with_home(std::string_view written) {
  const char* home = std::getenv("HOME");
  return written.starts_with("~/") && home != nullptr ? home + std::string(written.substr(1))
                                                      : std::string(written);
}

/// Suggests a value for --root. Toolkits write paths from a recipe's folder, usually above the manifest.
std::string root_advice(const fs::path& relative, const fs::path& folder) {
  for (fs::path above = fs::absolute(folder / ".").lexically_normal(); above.has_relative_path();) {
    above = above.parent_path();
    if (path_exists(above / relative)) {
      return fmt::format("Give --root {}, where it is.", shell_quote(above.string()));
    }
  }
  return "Correct the path, or give --root the folder that it starts from.";
}

}  // namespace

bool is_os_metadata(const std::string& name) {
  static const std::set<std::string> known = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx",
                                              "@eadir"};
  return name.starts_with('.') || known.contains(lower_case(name));
}

FolderEntries entries_of(const fs::path& folder) {
  FolderEntries entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_os_metadata(name)) continue;
    std::error_code dangling;
    (entry->is_directory(dangling) ? entries.folders : entries.files).push_back(name);
  }
  if (error) {
    throw InputError("cannot list the folder {}: {}. Check the path and its permissions.", folder.string(),
                     error.message());
  }
  std::ranges::sort(entries.folders);
  std::ranges::sort(entries.files);
  return entries;
}

std::vector<std::string> files_under(const fs::path& root, const std::string& top) {
  std::vector<std::string> files;
  std::vector<fs::path> waiting = {top};
  // Visit each folder once, since a symbolic link may lead back to a parent.
  std::set<fs::path> seen;
  if (!top.empty()) seen.insert(fs::canonical(root));
  while (!waiting.empty()) {
    const fs::path folder = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(fs::canonical(root / folder)).second) continue;
    const FolderEntries entries = entries_of(root / folder);
    for (const std::string& name : entries.files) files.push_back(folder / name);
    for (const std::string& name : entries.folders) waiting.push_back(folder / name);
  }
  std::ranges::sort(files);
  return files;
}

std::optional<fs::path> find_path_variant(const fs::path& folder, std::string_view written) {
  if (!could_be_path(written)) return std::nullopt;
  if (path_exists(folder / written)) return folder / written;
  std::string plain(written);
  std::ranges::replace(plain, '\\', '/');
  const std::string lower = lower_case(fs::path(plain).extension().string());
  const std::string upper = boost::to_upper_copy(lower);
  for (const std::string& form : {plain, to_nfc(plain), to_nfd(plain)}) {
    const fs::path path = folder / form;
    for (const fs::path& one :
         {path, fs::path(path).replace_extension(lower), fs::path(path).replace_extension(upper)}) {
      if (path_exists(one)) return one;
    }
  }
  return std::nullopt;
}

void PathResolver::check() const {
  if (!root.empty() && !is_folder(root)) {
    throw InputError("--root {} is not a folder. Check the path.", root.string());
  }
}

fs::path PathResolver::resolve(std::string_view written, const fs::path& folder,
                               const std::string& place) const {
  if (!could_be_path(written)) {
    throw InputError("{}: {} is not a path. Name a file.", place, excerpt(written));
  }
  const std::string path = with_home(written);
  const bool is_absolute = path.starts_with('/');
  const bool anchored = is_absolute || !root.empty();
  const std::optional<fs::path> beside = find_path_variant(anchored ? root : folder, path);
  const std::optional<fs::path> here = anchored ? std::nullopt : find_path_variant("", path);
  if (beside && here && !fs::equivalent(*beside, *here)) {
    throw InputError("{}: there is a {} both in {} and in the current folder. Choose with --root.", place,
                     path, folder.string());
  }
  if (beside) return *beside;
  if (here) return *here;
  if (written.find("://") != std::string_view::npos) {
    throw InputError("{}: {} is a URL, and nothing is downloaded. Fetch it, and give its path.", place,
                     excerpt(written));
  }
  if (is_absolute) throw InputError("{}: there is no file {}. Correct the path.", place, path);
  throw InputError("{}: there is no file {} {}. {}", place, path,
                   anchored ? "in " + root.string() : "beside the manifest or in the current folder",
                   root_advice(path, folder));
}

}  // namespace dtrain::convert
