// Reads one utterance per row, from plain tables and NeMo manifests, which differ only in the path's key.

#include "convert/formats/delimited.hpp"
#include "manifests.hpp"

namespace dtrain::convert {
namespace {

/// A row's cells, by column name in lower case.
using Row = std::map<std::string, std::string>;

std::optional<double> time_in(const Row& row, const std::string& column, const std::string& place) {
  const auto found = row.find(column);
  if (found == row.end() || found->second.empty()) return std::nullopt;
  return parse_seconds(found->second, column, place);
}

void read_times(const Row& row, Utterance& utterance) {
  const std::string& place = utterance.place;
  std::optional<double> start = time_in(row, "offset", place);
  if (!start) start = time_in(row, "start", place);
  utterance.start = start.value_or(0);
  utterance.end = time_in(row, "end", place);
  if (!start) {
    // Without a start, the duration only feeds a warning, so one that is not a number is ignored.
    if (row.contains("duration") && !utterance.end) utterance.stated_seconds = parse_real(row.at("duration"));
  } else if (!utterance.end) {
    // In NeMo, a duration of 0 means the rest of the file.
    const double duration = time_in(row, "duration", place).value_or(0);
    if (duration != 0) utterance.end = *start + duration;
  }
}

void add_row(const Row& row, const std::string& place, const fs::path& folder, Corpus& corpus) {
  const std::string& path = row.at("path");
  Utterance utterance{
      .name = path, .place = place, .text = row.at("text"), .recording = corpus.file(path, folder, place)};
  read_times(row, utterance);
  if (utterance.start != 0) utterance.name += fmt::format("@{}", utterance.start);
  corpus.add(std::move(utterance));
}

}  // namespace

void read_json_row(const JsonRecord& record, const std::string& place, const fs::path& folder,
                   Corpus& corpus) {
  Row row;
  for (const auto& [key, value] : record.items()) {
    if (value.is_string()) row[lower_case(trim(key))] = value.get<std::string>();
    if (value.is_structured() && (key == "offset" || key == "start" || key == "end")) row[key] = value.dump();
    // Spreadsheets and pandas write a transcript such as 42 as a JSON number.
    if (value.is_number()) row[lower_case(trim(key))] = value.dump();
  }
  for (const char* name : {"audio_filepath", "audio_file", "audio_filename"}) {
    if (row.contains(name)) row["path"] = row[name];
  }
  if (!row.contains("path")) {
    throw InputError(
        R"({}: the record has no "audio_filepath" or "path" that is a string. Name one audio file.)", place);
  }
  if (!row.contains("text")) {
    throw InputError(R"({}: the record has no "text" that is a string. Put its transcript there{}.)", place,
                     row.contains("text_filepath") ? ", since text_filepath is not read" : "");
  }
  add_row(row, place, folder, corpus);
}

void read_table(io::LineReader& lines, std::string line, const fs::path& folder, Corpus& corpus) {
  DelimitedReader table(lines, std::move(line), {"path", "text"}, corpus.warnings);
  while (const auto cells = corpus.context.skip_bad_lines([&] { return table.next(); })) {
    Row row;
    for (size_t i = 0; i < cells->size(); ++i) row[table.columns()[i]] = (*cells)[i];
    corpus.context.try_sample([&] { add_row(row, table.place(), folder, corpus); });
  }
}

}  // namespace dtrain::convert
