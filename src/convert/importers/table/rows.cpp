#include "rows.hpp"

#include "dtrain/core/normal_forms.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kMaxColumns = 1 << 17;

/// Returns every scalar in a nested record, with its column name, such as "a.b" or "x[0]".
std::vector<std::pair<std::string, std::string>> flattened(const JsonRecord& record,
                                                           const std::string& place) {
  std::vector<std::pair<std::string, std::string>> cells;
  std::vector<std::pair<std::string, const JsonRecord*>> waiting = {{"", &record}};
  while (!waiting.empty()) {
    const auto [name, value] = std::move(waiting.back());
    waiting.pop_back();
    if (cells.size() + waiting.size() > kMaxColumns || name.size() > 1024) {
      throw InputError(
          "{}: the record is over the limits of {} values, and 1,024 bytes in a name. Is it a row?", place,
          with_commas(kMaxColumns));
    }
    if (value->is_string()) {
      cells.emplace_back(name, trim(value->get_ref<const std::string&>()));
    } else if (!value->is_structured()) {
      cells.emplace_back(name, value->is_null() ? "" : value->dump());
    }
    size_t index = value->size();
    for (auto part = value->rbegin(); value->is_structured() && part != value->rend(); ++part) {
      waiting.emplace_back(value->is_array()
                               ? fmt::format("{}[{}]", name, --index)
                               : name + (name.empty() ? "" : ".") + to_nfkc_casefold(trim(part.key())),
                           &*part);
    }
  }
  return cells;
}

}  // namespace

TableRows::TableRows(const fs::path& path, const std::vector<std::string>& needed,
                     const std::vector<std::string>& names, ImportContext& context)
    : context_(context), lines_(path, JsonRecordReader::kMaxRecordBytes) {
  std::optional<std::string> line = lines_.next_nonblank();
  if (!line) throw InputError("{} is empty. Is it the right file?", path.string());
  if (!JsonRecordReader::looks_like_json(*line)) {
    if (names.empty()) {
      delimited_.emplace(lines_, std::move(*line), needed, context.warnings());
    } else {
      delimited_.emplace(lines_, std::move(*line), names);
    }
    columns_ = delimited_->columns();
    return;
  }
  first_ = records_.emplace(lines_, std::move(*line)).next();
  if (!first_) throw InputError("{} has no record. Is it the right file?", path.string());
  for (const std::string& key : records_->first_keys()) {
    if (!first_->contains(key)) continue;
    for (auto& [name, cell] : flattened(JsonRecord::object({{key, first_->at(key)}}), records_->place())) {
      places_[name] = columns_.size();
      columns_.push_back(std::move(name));
    }
    if (columns_.size() > kMaxColumns) {
      throw InputError("{}: the record is over the limit of {} values. Is it a row?", records_->place(),
                       with_commas(kMaxColumns));
    }
  }
}

std::optional<std::vector<std::string>> TableRows::next() {
  if (!delimited_) return context_.skip_bad_lines([&] { return next_record(); });
  std::optional<std::vector<std::string>> row = context_.skip_bad_lines([&] { return delimited_->next(); });
  place_ = delimited_->place();
  return row;
}

std::optional<std::vector<std::string>> TableRows::next_record() {
  if (!records_) return std::nullopt;
  const std::optional<JsonRecord> record = first_ ? std::exchange(first_, std::nullopt) : records_->next();
  if (!record) return std::nullopt;
  place_ = records_->place();
  std::vector<std::string> row(columns_.size());
  for (auto& [name, cell] : flattened(*record, place_)) {
    if (const auto found = places_.find(name); found != places_.end()) {
      row[found->second] = std::move(cell);
    } else if (name.ends_with(']') && places_.contains(name.substr(0, name.rfind('[')) + "[0]")) {
      throw io::BadLineError(
          "{}: there is a {}, which the first record lacks. Give each list one length in all records.",
          place_, excerpt(name));
    } else {
      context_.warnings().add("Ignored {} whose key the first record lacks", "value", place_);
    }
  }
  return row;
}

}  // namespace dtrain::convert
