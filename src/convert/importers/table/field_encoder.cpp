#include "field_encoder.hpp"

#include <cmath>
#include <set>

#include "dtrain/core/normal_forms.hpp"

namespace dtrain::convert {
namespace {

constexpr int64_t kMaxWholeClasses = 1000;

/// Strips a fraction of zeros from an integer, so that 3 and 3.0 are one class.
std::string class_name(std::string_view cell, char point) {
  const size_t last = cell.find_last_not_of('0');
  const bool ends_in_zeros = last != std::string_view::npos && cell[last] == (point == ',' ? ',' : '.');
  return std::string(ends_in_zeros && parse_integer(cell.substr(0, last)) ? cell.substr(0, last) : cell);
}

void check_cases(const TableColumn& column) {
  std::map<std::string, std::string> seen;
  for (const auto& [name, count] : column.value_counts) {
    const auto [earlier, is_new] =
        seen.emplace(to_nfkc_casefold(name.ends_with('.') ? name.substr(0, name.size() - 1) : name), name);
    // A single letter may really be two classes, such as "a" and "A".
    if (is_new || split_characters(earlier->second).size() == 1) continue;
    throw InputError(
        "the column {} has both {} and {}. If they are one value, spell them alike; if not, rename one.",
        excerpt(column.name), excerpt(earlier->second), excerpt(name));
  }
}

std::vector<std::string> classes_in(const TableColumn& column, char point) {
  if (column.has_too_many_values) {
    throw InputError(
        "the column {} has over {} different cells, too many for classes. Give another --target-type.",
        excerpt(column.name), with_commas(TableColumn::kMaxDistinctValues));
  }
  std::vector<std::string> classes;
  if (const std::optional<int64_t> highest = FieldEncoder::highest_id(column, point)) {
    while (std::ssize(classes) <= *highest) classes.push_back(std::to_string(classes.size()));
    return classes;
  }
  check_cases(column);
  std::set<std::string> names;
  for (const auto& [cell, count] : column.value_counts) {
    names.insert(column.is_numeric() ? class_name(cell, point) : cell);
  }
  return {names.begin(), names.end()};
}

}  // namespace

std::optional<int64_t> FieldEncoder::highest_id(const TableColumn& column, char point) {
  if (!column.is_numeric() || column.has_too_many_values) return std::nullopt;
  int64_t highest = 0;
  for (const auto& [cell, count] : column.value_counts) {
    if (!looks_like_number(cell)) continue;
    const std::string name = class_name(cell, point);
    const int64_t id = parse_integer(name).value_or(-1);
    if (id < 0 || id >= kMaxWholeClasses || name != std::to_string(id)) return std::nullopt;
    highest = std::max(highest, id);
  }
  return highest;
}

FieldEncoder FieldEncoder::for_numbers(std::string field, std::span<const TableColumn> columns, char point,
                                       const shards::FieldMetadata& like) {
  FieldEncoder encoder;
  encoder.field_ = std::move(field);
  encoder.columns_ = columns;
  encoder.decimal_mark_ = point;
  encoder.metadata_.columns = like.columns;
  if (like.columns.empty()) encoder.name_output_columns();
  encoder.find_slots();
  return encoder;
}

void FieldEncoder::name_output_columns() {
  for (const TableColumn& column : columns_) {
    if (column.is_numeric() || column.text_cells == 0 || field_ == "target") {
      metadata_.columns.push_back(column.name);
      continue;
    }
    if (column.has_too_many_values || column.is_unique_per_row()) {
      throw InputError(
          "the column {} has no numbers, and too many different cells for categories: over {}, or one for "
          "each row. Name the others with --input.",
          excerpt(column.name), kMaxCategories);
    }
    check_cases(column);
    for (const auto& [category, count] : column.value_counts) {
      metadata_.columns.push_back(column.name + "=" + category);
    }
  }
}

void FieldEncoder::find_slots() {
  std::map<std::string_view, size_t> places;
  for (const std::string& name : metadata_.columns) places.emplace(name, places.size());
  std::set<std::string_view> names;
  for (const TableColumn& column : columns_) names.insert(column.name);
  size_t used = 0;
  for (const TableColumn& column : columns_) {
    Slot& slot = slots_.emplace_back();
    const std::string prefix = column.name + "=";
    if (const auto clash = names.lower_bound(prefix); clash != names.end() && clash->starts_with(prefix)) {
      throw InputError("the column {} is named as a category of {} would be. Rename it.", excerpt(*clash),
                       excerpt(column.name));
    }
    if (const auto plain = places.find(column.name); plain != places.end()) {
      slot.first = plain->second;
      ++used;
      continue;
    }
    for (auto next = places.lower_bound(prefix); next != places.end() && next->first.starts_with(prefix);
         ++next) {
      slot.categories.emplace(next->first.substr(prefix.size()), next->second);
    }
    used += slot.categories.empty() ? metadata_.columns.size() + 1 : slot.categories.size();
  }
  if (used == metadata_.columns.size()) return;
  throw InputError(
      "the {} must have the columns {}, as in the dataset given to --like. Name those with --{}.", field_,
      join_abbreviated(metadata_.columns), field_);
}

FieldEncoder FieldEncoder::for_label(std::span<const TableColumn> column, char point,
                                     const shards::FieldMetadata& like) {
  FieldEncoder encoder;
  encoder.kind_ = Kind::label;
  encoder.columns_ = column;
  encoder.decimal_mark_ = point;
  encoder.metadata_.classes = like.classes.empty() ? classes_in(column[0], point) : like.classes;
  // The classes from --like may repeat a name, and the repeat still takes up an id.
  int32_t id = 0;
  for (const std::string& name : encoder.metadata_.classes) encoder.labels_.emplace(name, id++);
  return encoder;
}

FieldEncoder FieldEncoder::for_text(std::string field, shards::Vocabulary vocabulary) {
  FieldEncoder encoder;
  encoder.kind_ = Kind::text;
  encoder.field_ = std::move(field);
  encoder.metadata_.vocabulary = std::move(vocabulary);
  return encoder;
}

FieldLayout FieldEncoder::layout() const {
  if (kind_ == Kind::text) return TokenizedText::layout();
  if (kind_ == Kind::label) return {.element = ElementType::int32};
  return {.shape = {std::ssize(metadata_.columns)}, .element = ElementType::float32};
}

std::string FieldEncoder::description() const {
  if (kind_ == Kind::text) return fmt::format("text, with a vocabulary of {}", with_commas(metadata_.size()));
  if (kind_ == Kind::label) {
    return fmt::format("one of {}: {}", pluralize(metadata_.size(), "class"),
                       join_abbreviated(metadata_.classes));
  }
  return fmt::format("{}: {}", pluralize(std::ssize(metadata_.columns), "number"),
                     join_abbreviated(metadata_.columns));
}

FieldEncoder::Encoded FieldEncoder::encode(RowCache::Row cells, const std::string& place,
                                           PartFile& part_file) const {
  const auto encoded = [](std::span<const std::byte> bytes, int64_t stratum, std::string_view text = {}) {
    return Encoded{.bytes = {bytes.begin(), bytes.end()}, .target_text = text, .stratum = stratum};
  };
  if (metadata_.vocabulary) {
    if (cells[0].empty()) throw InputError("{}: the {} is empty. Fill it in.", place, field_);
    const TokenizedText tokens(field_, *metadata_.vocabulary, cells[0], part_file);
    return encoded(bytes_of_elements(tokens.ids), std::ssize(tokens.ids), tokens.target_text);
  }
  if (kind_ == Kind::label) {
    const int32_t label = label_in(cells[0], place);
    return encoded(bytes_of(label), label);
  }
  std::vector<float> numbers(metadata_.columns.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (slot.categories.empty()) {
      numbers[slot.first] = number_in(cells[i], columns_[i], place);
    } else if (const auto category = slot.categories.find(cells[i]); category != slot.categories.end()) {
      numbers[category->second] = 1;
    } else {
      throw InputError("{}: the column {} has {}, which is none of its categories. Correct it.", place,
                       excerpt(columns_[i].name), excerpt(cells[i]));
    }
  }
  return encoded(bytes_of_elements(numbers), 0);
}

float FieldEncoder::number_in(std::string_view cell, const TableColumn& column,
                              const std::string& place) const {
  const std::optional<double> number = parse_localized_number(cell, decimal_mark_);
  if (number && std::abs(*number) <= std::numeric_limits<float>::max()) return static_cast<float>(*number);
  if (is_missing_value(cell)) {
    throw InputError("{}: the column {} has no value. Fill it in.", place, excerpt(column.name));
  }
  throw InputError(
      "{}: the column {} has {}, which is not a plain number that float32 holds. Write it as in 1{}5.", place,
      excerpt(column.name), excerpt(cell), decimal_mark_ == ',' ? ',' : '.');
}

int32_t FieldEncoder::label_in(std::string_view cell, const std::string& place) const {
  auto found = labels_.find(cell);
  if (found == labels_.end()) found = labels_.find(class_name(cell, decimal_mark_));
  if (found != labels_.end()) return found->second;
  if (is_missing_value(cell)) {
    throw InputError("{}: the column {} has no value. Fill it in.", place, excerpt(columns_[0].name));
  }
  throw InputError(
      "{}: the column {} has {}, which is not among the classes {}. Correct it; or if these are amounts, "
      "shard the training set with --target-type numbers.",
      place, excerpt(columns_[0].name), excerpt(cell), join_abbreviated(metadata_.classes));
}

}  // namespace dtrain::convert
