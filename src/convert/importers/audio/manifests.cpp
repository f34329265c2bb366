#include "manifests.hpp"

#include "dtrain/audio/reader.hpp"

namespace dtrain::convert {
namespace {

void add_whole_file(const fs::path& file, const std::string& name, Corpus& corpus) {
  corpus.add({.name = name, .place = file.string(), .recording = {.file = file}});
}

void read_noise_folder(const fs::path& folder, Corpus& corpus) {
  for (const std::string& name : files_under(folder, "")) {
    if (has_audio_extension(name) || audio::is_audio_file(folder / name)) {
      add_whole_file(folder / name, name, corpus);
    } else {
      corpus.warnings.add("Ignored {} with no audio", "file", (folder / name).string());
    }
  }
}

void read_folder(const fs::path& folder, Corpus& corpus) {
  if (is_kaldi_folder(folder)) {
    corpus.has_paths = corpus.may_have_commands = true;
    return read_kaldi_folder(folder, corpus);
  }
  if (corpus.options.is_noise) return read_noise_folder(folder, corpus);
  if (read_librispeech_tree(folder, corpus)) return;
  throw InputError(
      "{} has no wav.scp, as a Kaldi folder has, and no *.trans.txt below it, as a LibriSpeech tree has. "
      "Give such a folder, a manifest, or a table with the columns path and text. For recordings of noise, "
      "give --noise.",
      folder.string());
}

void refuse_other_files(const fs::path& file) {
  const fs::path name = file.extension() == ".gz" ? file.stem() : file.filename();
  if (name == "wav.scp" || name.string().ends_with(".trans.txt")) {
    throw InputError("{} is only part of a source. Give the folder that holds it.", file.string());
  }
  if (name.extension() == ".yaml" || name.extension() == ".yml") {
    throw InputError("{}: YAML manifests cannot be read. Convert it with: lhotse copy {} cuts.jsonl.gz",
                     file.string(), shell_quote(file.string()));
  }
  if (name.extension() == ".stm" || name.extension() == ".TextGrid" || name.extension() == ".srt" ||
      name.extension() == ".vtt") {
    throw InputError(
        "{}: {} transcripts cannot be read. Make cuts of them with Lhotse, or a table with the columns path, "
        "start, end and text.",
        file.string(), name.extension().string().substr(1));
  }
  // libsndfile takes any of MATLAB's older files for audio.
  if (name.extension() != ".mat" && audio::is_audio_file(file)) {
    throw InputError("{} is audio, with no transcript. List it in a table with the columns path and text.",
                     file.string());
  }
}

void read_manifest(const fs::path& source, Corpus& corpus) {
  refuse_other_files(source);
  corpus.has_paths = true;
  const fs::path folder = source.parent_path();
  io::LineReader lines(source, JsonRecordReader::kMaxRecordBytes);
  std::optional<std::string> line = lines.next_nonblank();
  if (!line) return;
  if (!JsonRecordReader::looks_like_json(*line)) {
    return (is_ljspeech_line(*line) ? read_ljspeech : read_table)(lines, *line, folder, corpus);
  }
  JsonRecordReader records(lines, std::move(*line));
  while (const std::optional<JsonRecord> record =
             corpus.context.skip_bad_lines([&] { return records.next(); })) {
    const bool is_cut = is_lhotse_record(*record);
    corpus.may_have_commands |= is_cut;
    if (is_cut) {
      corpus.try_utterance([&] { read_lhotse_cut(*record, records.place(), folder, corpus); });
    } else {
      read_json_row(*record, records.place(), folder, corpus);
    }
  }
}

}  // namespace

void read_utterances(const fs::path& source, Corpus& corpus) {
  const bool is_noise = corpus.options.is_noise;
  if (is_noise && audio::is_audio_file(source)) return add_whole_file(source, source.filename(), corpus);
  const bool has_metadata = !is_noise && path_exists(source / "metadata.csv") && !is_kaldi_folder(source);
  if (is_folder(source) && !has_metadata) return read_folder(source, corpus);
  read_manifest(has_metadata ? source / "metadata.csv" : source, corpus);
}

}  // namespace dtrain::convert
