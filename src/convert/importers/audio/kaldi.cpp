// Reads a Kaldi data folder: wav.scp, text and, if utterances are parts of recordings, segments.
#include "convert/formats/keyed_lines.hpp"
#include "manifests.hpp"
#include "speed_suffix.hpp"

namespace dtrain::convert {
namespace {

Recording recording_of(const KeyedLine& entry, const fs::path& folder, Corpus& corpus) {
  const std::string_view value = entry.value;
  if (value.ends_with('|')) return corpus.command(trim(value.substr(0, value.size() - 1)), entry.place);
  const size_t colon = value.rfind(':');
  if (colon != std::string_view::npos && parse_integer(value.substr(colon + 1))) {
    throw InputError(
        "{}: {} is a place in a Kaldi archive, which cannot be read. Write \"wav-copy ARCHIVE:OFFSET - |\" "
        "there and give --allow-commands, or name an audio file.",
        entry.place, excerpt(value));
  }
  return corpus.file(value, folder, entry.place);
}

/// Sets the utterance's times and channel, and returns its recording's name.
std::string read_segment(const KeyedLine& segment, Utterance& utterance) {
  const std::vector<std::string_view> fields = split_words(segment.value);
  if (fields.size() != 3 && fields.size() != 4) {
    throw InputError(
        "{}: this is not a segment. Write UTTERANCE RECORDING START END, and a CHANNEL if need be.",
        segment.place);
  }
  utterance.start = parse_seconds(fields[1], "start", segment.place);
  const double end = parse_seconds(fields[2], "end", segment.place);
  if (end != -1) utterance.end = end;
  if (fields.size() == 4) {
    const int64_t channel = parse_integer(fields[3]).value_or(-1);
    if (channel < 0) {
      throw InputError("{}: the channel is {}. Give its number, counting from 0.", segment.place,
                       excerpt(fields[3]));
    }
    utterance.channels = {channel};
    utterance.first_channel_only = false;
  }
  return std::string(fields[0]);
}

KeyedLine look_up(const KeyedLines& lines, const std::string& name, const fs::path& file,
                  const std::string& place) {
  const auto found = lines.find(name);
  if (found != lines.end()) return found->second;
  throw InputError("{}: {} is not in {}. Add it, or drop such lines with Kaldi's utils/fix_data_dir.sh.",
                   place, excerpt(name), file.string());
}

}  // namespace

bool is_kaldi_folder(const fs::path& folder) {
  return path_exists(folder / "wav.scp") || path_exists(folder / "feats.scp");
}

void read_kaldi_folder(const fs::path& folder, Corpus& corpus) {
  const fs::path scp = folder / "wav.scp";
  if (!fs::exists(scp)) {
    throw InputError("{} has stored features in feats.scp, which cannot be read, and no wav.scp. Add one.",
                     folder.string());
  }
  const bool is_noise = corpus.options.is_noise;
  if (!is_noise && !fs::exists(folder / "text")) {
    throw InputError("{} has no file named text. Add one, with each utterance's name and transcript.",
                     folder.string());
  }
  if (fs::exists(folder / "feats.scp")) {
    corpus.warnings.add("Computed features from the audio, and left the stored features of {} unread",
                        "folder", (folder / "feats.scp").string());
  }
  const KeyedLines recordings = read_keyed_lines(scp);
  const bool has_segments = fs::exists(folder / "segments");
  const KeyedLines segments = has_segments ? read_keyed_lines(folder / "segments") : KeyedLines();
  const KeyedLines& spoken = has_segments ? segments : recordings;
  // Noise takes every entry, and its text is never used.
  const KeyedLines texts = is_noise ? spoken : read_keyed_lines(folder / "text");
  // Kaldi's tools for augmentation record there which utterance each copy is of.
  const KeyedLines originals =
      fs::exists(folder / "utt2uniq") ? read_keyed_lines(folder / "utt2uniq") : KeyedLines();
  const auto add = [&](const std::string& name, const KeyedLine& text) {
    const KeyedLine entry = look_up(spoken, name, has_segments ? folder / "segments" : scp, text.place);
    Utterance utterance{
        .name = name,
        .place = entry.place,
        .text = text.value,
        .split_key = strip_speed_suffixes(originals.contains(name) ? originals.at(name).value : name),
        .first_channel_only = true};
    const std::string recording = has_segments ? read_segment(entry, utterance) : name;
    utterance.recording = recording_of(look_up(recordings, recording, scp, entry.place), folder, corpus);
    corpus.add(std::move(utterance));
  };
  for (const auto& text : texts) corpus.context.try_sample([&] { add(text.first, text.second); });
  for (const auto& [name, entry] : spoken) {
    if (texts.contains(name)) continue;
    corpus.warnings.add("Left out {} with no transcript", "utterance", entry.place);
  }
}

}  // namespace dtrain::convert
