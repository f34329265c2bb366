// Reads a LibriSpeech tree: in each folder, a *.trans.txt names the audio files, without their extension.

#include "convert/formats/keyed_lines.hpp"
#include "dtrain/convert/folder_listing.hpp"
#include "manifests.hpp"

namespace dtrain::convert {
namespace {

constexpr int kDeepestFolder = 16;

/// If an utterance exists in several formats, the earliest extension in kAudioExtensions wins.
size_t extension_order(const fs::path& file) {
  return std::ranges::find(kAudioExtensions, lower_case(file.extension().string())) -
         kAudioExtensions.begin();
}

/// Adds the utterances of one folder, and returns whether the folder has a transcript file.
bool add_chapter(const fs::path& folder, std::span<const std::string> files, Corpus& corpus) {
  std::vector<fs::path> transcripts;
  std::map<std::string, fs::path> audio_by_stem;
  for (const fs::path name : files) {
    if (lower_case(name.string()).ends_with(".trans.txt")) transcripts.push_back(folder / name);
    if (extension_order(name) == kAudioExtensions.size()) continue;
    fs::path& best = audio_by_stem[name.stem()];
    if (extension_order(name) < extension_order(best)) best = folder / name;
  }
  std::set<std::string> named;
  for (const fs::path& transcript : transcripts) {
    for (const auto& [name, line] : read_keyed_lines(transcript)) {
      const auto audio = audio_by_stem.find(name);
      if (audio == audio_by_stem.end()) {
        corpus.context.reject_sample(
            fmt::format("{}: there is no {} beside it. Unpack the tree again, or remove the line.",
                        line.place, excerpt(name + ".flac")));
        continue;
      }
      named.insert(name);
      corpus.add(
          {.name = name, .place = line.place, .text = line.value, .recording = {.file = audio->second}});
    }
  }
  for (const auto& [name, file] : audio_by_stem) {
    if (named.contains(name)) continue;
    corpus.warnings.add("Left out {} with no transcript", "utterance", file.string());
  }
  return !transcripts.empty();
}

}  // namespace

bool read_librispeech_tree(const fs::path& tree, Corpus& corpus) {
  bool found = false;
  // Visit each folder once, since symbolic links may lead to it twice, or form a cycle.
  std::set<fs::path> seen;
  std::vector<std::pair<fs::path, int>> waiting = {{tree, 0}};
  for (size_t next = 0; next < waiting.size(); ++next) {
    const auto [folder, depth] = waiting[next];
    if (!seen.insert(fs::canonical(folder)).second) continue;
    if (depth > kDeepestFolder) {
      throw InputError("{} is more than the limit of {} folders deep. Give a folder nearer to the audio.",
                       folder.string(), kDeepestFolder);
    }
    const FolderEntries entries = entries_of(folder);
    if (add_chapter(folder, entries.files, corpus)) found = true;
    for (const std::string& name : entries.folders) waiting.emplace_back(folder / name, depth + 1);
  }
  return found;
}

}  // namespace dtrain::convert
