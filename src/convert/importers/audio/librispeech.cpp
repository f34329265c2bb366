// Folders in which a *.trans.txt names the sound files beside it, without their extension.
#include <algorithm>
#include <array>
#include <set>

#include "convert/formats/keyed_lines.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "manifests.hpp"

namespace dtrain {
namespace {

constexpr int kDeepestFolder = 16;
/// Where a file is there in several forms, the first of these is taken.
constexpr std::array<std::string_view, 6> kExtensions = {".flac", ".wav", ".sph", ".ogg", ".opus", ".mp3"};

struct FolderContents {
  std::set<fs::path> folders;
  std::set<fs::path> transcripts;
  /// By name without the extension.
  std::map<std::string, fs::path> sounds;
};

size_t rank_of(const fs::path& file) {
  return std::ranges::find(kExtensions, lower_case(file.extension().string())) - kExtensions.begin();
}

FolderContents list(const fs::path& folder) {
  FolderContents contents;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path& path = entry.path();
    std::error_code ignored;
    if (is_litter(path.filename())) continue;
    if (entry.is_directory(ignored)) {
      contents.folders.insert(path);
    } else if (lower_case(path.string()).ends_with(".trans.txt")) {
      contents.transcripts.insert(path);
    } else if (rank_of(path) < kExtensions.size()) {
      fs::path& best = contents.sounds[path.stem()];
      if (rank_of(path) < rank_of(best)) best = path;
    }
  }
  if (error) throw InputError("cannot list {}: {}. Check its permissions.", folder.string(), error.message());
  return contents;
}

void add_chapter(const FolderContents& contents, Corpus& corpus) {
  std::set<std::string> named;
  for (const fs::path& transcript : contents.transcripts) {
    for (const auto& [name, line] : read_keyed_lines(transcript)) {
      const auto sound = contents.sounds.find(name);
      if (sound == contents.sounds.end()) {
        corpus.intake.refuse(
            fmt::format("{}: there is no {} beside it. Unpack the tree again, or remove the line.",
                        line.place, excerpt(name + ".flac")));
        continue;
      }
      named.insert(name);
      corpus.add(
          {.name = name, .place = line.place, .text = line.value, .recording = {.file = sound->second}});
    }
  }
  for (const auto& [name, file] : contents.sounds) {
    if (!named.contains(name)) corpus.tally.add("Left out {} with no transcript", "utterance", file.string());
  }
}

}  // namespace

bool read_librispeech_tree(const fs::path& tree, Corpus& corpus) {
  bool found = false;
  // Links may lead to a folder twice, or in a circle.
  std::set<fs::path> seen;
  std::vector<std::pair<fs::path, int>> waiting = {{tree, 0}};
  for (size_t next = 0; next < waiting.size(); ++next) {
    const auto [folder, depth] = waiting[next];
    if (!seen.insert(fs::canonical(folder)).second) continue;
    if (depth > kDeepestFolder) {
      throw InputError("{} is more than the limit of {} folders deep. Give a folder nearer to the sound.",
                       folder.string(), kDeepestFolder);
    }
    const FolderContents contents = list(folder);
    found = found || !contents.transcripts.empty();
    add_chapter(contents, corpus);
    for (const fs::path& below : contents.folders) waiting.emplace_back(below, depth + 1);
  }
  return found;
}

}  // namespace dtrain
