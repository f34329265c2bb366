#include "columns.hpp"

#include <set>

#include "convert/formats/delimited.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::convert {

void TableColumn::add(std::string_view cell, std::string_view place, size_t max_values) {
  constexpr size_t kMaxValueBytes = 1024;
  ++cells;
  if (looks_like_number(cell)) {
    ++numeric_cells;
    decimal_marks.add(cell, place);
  } else if (!is_missing_value(cell)) {
    ++text_cells;
  }
  if (has_too_many_values || cell.empty()) return;
  const auto found = value_counts.find(cell);
  ++(found != value_counts.end() ? found : value_counts.emplace(cell, 0).first)->second;
  has_too_many_values = value_counts.size() > max_values || cell.size() > kMaxValueBytes;
  if (has_too_many_values) value_counts.clear();
}

std::vector<TableColumn> select_columns(std::span<const std::string> wanted,
                                        std::span<const std::string> present, std::string_view flag,
                                        const std::string& file) {
  std::multimap<std::string_view, size_t> places;
  for (size_t i = 0; i < present.size(); ++i) places.emplace(present[i], i);
  std::vector<TableColumn> columns;
  std::set<size_t> taken;
  const auto take = [&](size_t index) {
    if (places.count(present[index]) > 1) {
      throw InputError("{}: several columns are named {}. Rename all but one.", file,
                       excerpt(present[index]));
    }
    if (taken.insert(index).second) columns.push_back({.name = present[index], .index = index});
  };
  std::vector<std::string> words;
  for (const std::string& given : wanted) {
    // A value is split at its commas only if it is not itself a column's name.
    for (std::string& word : places.contains(given) ? std::vector{given} : column_names({&given, 1})) {
      words.push_back(std::move(word));
    }
  }
  for (const std::string& word : words) {
    if (const auto exact = places.find(word); exact != places.end()) {
      take(exact->second);
      continue;
    }
    bool found = false;
    for (size_t i = 0; i < present.size(); ++i) {
      if (!matches_column(word, present[i]) && !present[i].starts_with(word + "[")) continue;
      take(i);
      found = true;
    }
    if (!found) {
      throw InputError("{} has no column {} for {}.{} It has: {}.", file, excerpt(word), flag,
                       did_you_mean(word, present), join_abbreviated(present));
    }
  }
  return columns;
}

std::vector<std::string> column_names(std::span<const std::string> words) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    for (const std::string_view name : split(word, ",")) {
      if (!trim(name).empty()) names.push_back(to_nfkc_casefold(trim(name)));
    }
  }
  return names;
}

}  // namespace dtrain::convert
