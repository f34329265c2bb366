#include "manifests.hpp"

#include "dtrain/audio/reader.hpp"

namespace dtrain::convert {
namespace {

void read_folder(const fs::path& folder, Corpus& corpus) {
  if (is_kaldi_folder(folder)) {
    corpus.has_paths = corpus.may_have_commands = true;
    return read_kaldi_folder(folder, corpus);
  }
  if (read_librispeech_tree(folder, corpus)) return;
  throw InputError(
      "{} has no wav.scp, as a Kaldi folder has, and no *.trans.txt below it, as a LibriSpeech tree has. "
      "Give such a folder, a manifest, or a table with the columns path and text.",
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
  if (audio::is_audio_file(file)) {
    throw InputError("{} is audio, with no transcript. List it in a table with the columns path and text.",
                     file.string());
  }
}

}  // namespace

void read_utterances(const fs::path& source, Corpus& corpus) {
  if (is_folder(source)) return read_folder(source, corpus);
  refuse_other_files(source);
  corpus.has_paths = true;
  const fs::path folder = source.parent_path();
  io::LineReader lines(source, JsonRecordReader::kMaxRecordBytes);
  std::optional<std::string> line = lines.next_nonblank();
  if (!line) return;
  if (!JsonRecordReader::looks_like_json(*line)) return read_table(lines, std::move(*line), folder, corpus);
  JsonRecordReader records(lines, std::move(*line));
  while (const std::optional<JsonRecord> record =
             corpus.context.skip_bad_lines([&] { return records.next(); })) {
    const bool is_cut = is_lhotse_record(*record);
    corpus.may_have_commands |= is_cut;
    const auto read = is_cut ? read_lhotse_cut : read_json_row;
    corpus.context.try_sample([&] { read(*record, records.place(), folder, corpus); });
  }
}

}  // namespace dtrain::convert
