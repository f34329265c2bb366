#include "keyed_lines.hpp"

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/io/line_reader.hpp"

namespace dtrain::convert {

KeyedLines read_keyed_lines(const fs::path& path) {
  KeyedLines result;
  io::LineReader lines(path);
  while (const std::optional<std::string> line = lines.next_nonblank()) {
    const std::string_view text = trim(*line);
    const std::string_view name = split_words(text).front();
    const auto [entry, is_new] = result.emplace(
        name, KeyedLine{.value = std::string(trim(text.substr(name.size()))), .place = lines.place()});
    if (!is_new) {
      throw InputError("{}: {} is already at {}. Give each name once.", lines.place(), excerpt(name),
                       entry->second.place);
    }
  }
  return result;
}

}  // namespace dtrain::convert
