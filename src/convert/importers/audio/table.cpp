// Reads one utterance from each row of a table, or from each record of a manifest in JSON.

#include "convert/formats/delimited.hpp"
#include "manifests.hpp"
#include "table_columns.hpp"

namespace dtrain::convert {
namespace {

/// Rows that name one file and differ in what may be a time are segments, which must not each run to its end.
void check_times_are_known(const AudioRow& row, const AudioColumns& columns, const Utterance& utterance,
                           Corpus& corpus) {
  const bool may_run_to_end = !columns.starts.empty() && !(columns.ends.empty() && columns.durations.empty());
  if (utterance.end || (may_run_to_end && (utterance.start > 0 || utterance.times_are_samples)) ||
      utterance.cuts_to_stated_seconds) {
    return;
  }
  for (const std::string& column : columns.possible_times) {
    const auto [earlier, is_new] =
        corpus.possible_times.try_emplace(column + "\n" + utterance.recording.file, row.at(column));
    if (earlier->second == row.at(column)) continue;
    throw UnclearManifestError(
        "{}: several rows name {} and differ in the column {}, so they seem to be segments. Give their times "
        "in seconds, in the columns start and end.",
        utterance.place, utterance.recording.file, excerpt(column));
  }
}

void add_row(const AudioRow& row, const AudioColumns& columns, bool is_nemo, const std::string& place,
             const fs::path& folder, Corpus& corpus) {
  const std::string& path = row.at(columns.path);
  Utterance utterance{.name = path,
                      .place = place,
                      .text = corpus.options.is_noise ? "" : row.at(columns.text),
                      .recording = corpus.file(path, folder, place)};
  columns.read_segment(row, utterance);
  utterance.cuts_to_stated_seconds = is_nemo;
  check_times_are_known(row, columns, utterance, corpus);
  if (utterance.start != 0) utterance.name += fmt::format("@{}", utterance.start);
  if (utterance.channels.size() == 1) utterance.name += fmt::format("#{}", utterance.channels[0]);
  corpus.add(std::move(utterance));
}

void add_nested_cells(const std::string& key, const JsonRecord& value, AudioRow& row) {
  if (key == "offset" || key == "start" || key == "end" || key.starts_with("channel")) {
    row[key] = value.dump();
  }
  // Whisper gives a segment as a pair of times.
  if (key == "timestamp" && value.is_array() && value.size() == 2) {
    row.try_emplace("start_time", value[0].dump());
    row.try_emplace("end_time", value[1].is_null() ? "" : value[1].dump());
  }
  // SpeechBrain gives a segment as an object of file, start and stop, and Hugging Face a file as one with a
  // path.
  if (!value.is_object() || (key != "wav" && key != "audio")) return;
  for (const auto& [inner, part] : value.items()) {
    if (part.is_string() && (inner == "file" || inner == "path")) row[key] = part.get<std::string>();
    if (part.is_number() && (inner == "start" || inner == "stop")) row[inner] = part.dump();
  }
}

AudioRow cells_of_record(const JsonRecord& record) {
  AudioRow row;
  for (const auto& [written, value] : record.items()) {
    const std::string key = lower_case(trim(written));
    if (value.is_string()) row[key] = value.get<std::string>();
    // Spreadsheets and pandas write a transcript such as 42 as a JSON number.
    if (value.is_number()) row[key] = value.dump();
    if (value.is_structured()) add_nested_cells(key, value, row);
  }
  return row;
}

void add_record(const JsonRecord& record, const std::string& place, const fs::path& folder, Corpus& corpus) {
  AudioRow row = cells_of_record(record);
  const bool is_nemo =
      row.contains("duration") &&
      (row.contains("audio_filepath") || row.contains("audio_filename") || row.contains("audio_file"));
  if (is_nemo) {
    // NeMo reads no other times, though its tools write some.
    std::erase_if(row, [](const auto& cell) {
      const std::string& key = cell.first;
      return !key.starts_with("audio_file") && !key.starts_with("channel") && key != "text" &&
             key != "normalized_text" && key != "text_filepath" && key != "offset" && key != "duration";
    });
  }
  std::vector<std::string> names;
  for (const auto& [name, cell] : row) names.push_back(name);
  // Records seldom differ in their keys, so the last ones' meaning is kept.
  if (!corpus.last_columns || corpus.last_keys != names) {
    corpus.last_columns = std::make_shared<AudioColumns>(corpus.last_keys = names);
  }
  const AudioColumns& columns = *corpus.last_columns;
  if (columns.path.empty()) {
    throw InputError(
        R"({}: the record has no "audio_filepath" or "path" that is a string. Name one audio file.)", place);
  }
  const bool lacks_text = columns.text.empty() || (columns.text != "text" && row.contains("text_filepath"));
  if (lacks_text && !corpus.options.is_noise) {
    throw InputError(R"({}: the record has no "text" that is a string. Put its transcript there{}.)", place,
                     row.contains("text_filepath") ? ", since text_filepath is not read" : "");
  }
  add_row(row, columns, is_nemo, place, folder, corpus);
}

Header audio_header(bool needs_text = true) {
  return {.description = needs_text ? "the columns path and text" : "the column path",
          .accepts = [needs_text](std::span<const std::string> names) {
            const AudioColumns columns(names);
            return !columns.path.empty() && !(needs_text && columns.text.empty());
          }};
}

}  // namespace

void read_json_row(const JsonRecord& record, const std::string& place, const fs::path& folder,
                   Corpus& corpus) {
  // SpeechBrain writes one object, which has a record under each utterance's id.
  const bool has_records = !record.empty() && std::ranges::all_of(record, &JsonRecord::is_object);
  if (!has_records) return corpus.try_utterance([&] { add_record(record, place, folder, corpus); });
  for (const auto& entry : record.items()) {
    corpus.try_utterance([&] {
      add_record(entry.value(), fmt::format("{}: {}", place, excerpt(entry.key())), folder, corpus);
    });
  }
}

bool is_audio_header(std::string_view line) {
  std::vector<std::string> names;
  for (const std::string_view name : split(line, "|\"")) names.push_back(lower_case(trim(name)));
  return audio_header().accepts(names);
}

void read_table(io::LineReader& lines, std::string line, const fs::path& folder, Corpus& corpus) {
  DelimitedReader table(lines, std::move(line), audio_header(!corpus.options.is_noise), corpus.warnings);
  const AudioColumns columns(table.columns());
  std::vector<std::string> used = {columns.path};
  if (!corpus.options.is_noise) used.push_back(columns.text);
  for (const auto* times : {&columns.starts, &columns.ends}) {
    std::ranges::transform(*times, std::back_inserter(used), &TimeColumn::name);
  }
  for (const std::string& name : used) {
    if (std::ranges::count(table.columns(), name) == 1) continue;
    throw InputError("{}: several columns are named {}. Rename all but one.", lines.path().string(), name);
  }
  while (const auto cells = corpus.context.skip_bad_lines([&] { return table.next(); })) {
    AudioRow row;
    for (size_t i = 0; i < cells->size(); ++i) row[table.columns()[i]] = (*cells)[i];
    corpus.try_utterance([&] { add_row(row, columns, /*is_nemo=*/false, table.place(), folder, corpus); });
  }
}

}  // namespace dtrain::convert
