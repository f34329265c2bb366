#include "warning_counts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/units.hpp"

namespace dtrain::convert {

void WarningCounts::add(std::string_view sentence, std::string_view noun, std::string_view place,
                        int64_t count) {
  if (count == 0) return;
  auto found = std::ranges::find(entries_, sentence, &Entry::sentence);
  if (found == entries_.end()) {
    found = entries_.insert(
        found,
        {.sentence = std::string(sentence), .noun = std::string(noun), .first_place = std::string(place)});
  }
  found->count += count;
}

std::vector<std::string> WarningCounts::messages() const {
  std::vector<std::string> lines;
  for (const Entry& entry : entries_) {
    std::string line = fmt::format(fmt::runtime(entry.sentence), pluralize(entry.count, entry.noun));
    if (!entry.first_place.empty()) {
      line += fmt::format(" ({}{})", entry.count > 1 ? "the first at " : "", entry.first_place);
    }
    lines.push_back(line + ".");
  }
  return lines;
}

Json WarningCounts::to_json() const {
  Json json = Json::array();
  for (const Entry& entry : entries_) {
    json.push_back({entry.sentence, entry.noun, entry.first_place, entry.count});
  }
  return json;
}

void WarningCounts::add_json(const Json& json) {
  for (const Json& entry : json) {
    add(entry.at(0).get<std::string>(), entry.at(1).get<std::string>(), entry.at(2).get<std::string>(),
        entry.at(3));
  }
}

}  // namespace dtrain::convert
