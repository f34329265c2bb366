#include "folders.hpp"

#include <algorithm>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/parallel.hpp"
#include "paths.hpp"

namespace dtrain {
namespace {

struct Entries {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

Entries entries_of(const fs::path& folder) {
  Entries entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code dangling;
    if (!is_litter(name)) (entry->is_directory(dangling) ? entries.folders : entries.files).push_back(name);
  }
  if (error) {
    throw InputError("cannot list the folder {}: {}. Check the path and its permissions.", folder.string(),
                     error.message());
  }
  std::ranges::sort(entries.folders);
  std::ranges::sort(entries.files);
  return entries;
}

}  // namespace

std::vector<std::string> files_under(const fs::path& root, const std::string& top) {
  std::vector<std::string> files;
  std::vector<fs::path> waiting = {top};
  // A link may lead back up.
  std::set<fs::path> seen;
  if (!top.empty()) seen.insert(fs::canonical(root));
  while (!waiting.empty()) {
    const fs::path folder = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(fs::canonical(root / folder)).second) continue;
    const Entries entries = entries_of(root / folder);
    for (const std::string& name : entries.files) files.push_back(folder / name);
    for (const std::string& name : entries.folders) waiting.push_back(folder / name);
  }
  std::ranges::sort(files);
  return files;
}

ClassFolders list_class_folders(const fs::path& root, int64_t threads) {
  std::error_code ignored;
  if (fs::is_regular_file(root, ignored)) {
    throw InputError(
        "{} is a file. Give a folder that has one folder for each class; unpack an archive first.",
        root.string());
  }
  Entries top = entries_of(root);
  std::vector<std::vector<std::string>> found(top.folders.size());
  for_each_in_parallel(std::ssize(found), threads,
                       [&](int64_t i) { found[i] = files_under(root, top.folders[i]); });
  ClassFolders result{.classes = std::move(top.folders), .loose = std::move(top.files)};
  for (size_t i = 0; i < found.size(); ++i) {
    for (std::string& name : found[i]) result.files.push_back({.name = std::move(name), .folder = i});
  }
  return result;
}

}  // namespace dtrain
