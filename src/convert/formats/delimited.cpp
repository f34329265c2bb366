#include "delimited.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <fnmatch.h>

#include <algorithm>

#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kMaxLinesAboveHeader = 20;
constexpr int64_t kMaxDelimitersInRow = 1 << 21;
constexpr size_t kMaxRowBytes = size_t{16} << 20;
constexpr size_t kNone = std::string_view::npos;

constexpr std::string_view kDelimiters = "\t,;|";

using Cells = std::vector<std::string>;

/// Returns the position of the quote that closes the one at the start of `text`.
size_t closing_quote(std::string_view text) {
  size_t at = text.find('"', 1);
  while (at != kNone && text.substr(at).starts_with("\"\"")) at = text.find('"', at + 2);
  return at;
}

/// Splits a row into cells, or returns nothing if a quote is still open at the row's end. A cell that has
/// more text after its closing quote is kept as written.
std::optional<Cells> cells_of(std::string_view row, char delimiter) {
  Cells cells;
  while (true) {
    row.remove_prefix(std::min(row.find_first_not_of(' '), row.size()));
    size_t end = row.find(delimiter);
    std::string cell(row.substr(0, end));
    if (row.starts_with('"')) {
      const size_t close = closing_quote(row);
      if (close != kNone) {
        const size_t after = row.find_first_not_of(' ', close + 1);
        if (after == kNone || row[after] == delimiter) {
          cell = boost::replace_all_copy(std::string(row.substr(1, close - 1)), R"("")", R"(")");
          end = after;
        }
      } else if (delimiter != '\t') {
        // Most TSV writers quote nothing, so in a TSV file an unclosed quote is ordinary text.
        return std::nullopt;
      }
    }
    cells.emplace_back(trim(cell));
    if (end == kNone) return cells;
    row.remove_prefix(end + 1);
  }
}

/// Refuses a row before it is split, since each cell takes many times its delimiter's memory.
void check_row_size(std::string_view row, const io::LineReader& lines) {
  const auto has_too_many = [&](char mark) { return std::ranges::count(row, mark) > kMaxDelimitersInRow; };
  if (std::ssize(row) <= kMaxDelimitersInRow) return;
  if (row.size() > kMaxRowBytes || std::ranges::any_of(kDelimiters, has_too_many)) {
    throw InputError("{}: the row is over the limits of 16 MiB and {} delimiters. Is this a table?",
                     lines.place(), with_commas(kMaxDelimitersInRow));
  }
}

Cells as_names(Cells cells) {
  for (std::string& cell : cells) cell = to_nfkc_casefold(cell);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace

DelimitedReader::DelimitedReader(io::LineReader& lines, std::string line,
                                 const std::vector<std::string>& needed, WarningCounts& warnings)
    : lines_(lines), place_(lines.place()) {
  const std::string first = line;
  for (size_t above = 1; !is_header(line, needed); ++above) {
    warnings.add("Left out {} above the header", "line", lines_.place());
    std::optional<std::string> next = lines_.next_nonblank();
    if (!next || above > kMaxLinesAboveHeader) {
      throw InputError(
          "{}: the table begins {}, with no header that names the columns {}. Add or correct it.", place_,
          excerpt(first), join(needed, " and "));
    }
    line = std::move(*next);
  }
  for (const std::string& name : needed) {
    if (std::ranges::count(columns_, name) > 1) {
      throw InputError("{}: several columns are named {}. Rename all but one.", lines_.place(), name);
    }
  }
}

DelimitedReader::DelimitedReader(io::LineReader& lines, std::string line, std::vector<std::string> columns)
    : lines_(lines), columns_(std::move(columns)), place_(lines.place()) {
  check_row_size(line, lines_);
  const auto* const fitting = std::ranges::find_if(kDelimiters, [&](char delimiter) {
    return cells_of(line, delimiter).value_or(Cells()).size() == columns_.size();
  });
  if (fitting == kDelimiters.end()) {
    throw InputError("{}: {} does not have the {} that --columns names. Name every one.", place_,
                     excerpt(line), pluralize(std::ssize(columns_), "cell"));
  }
  delimiter_ = *fitting;
  first_row_ = std::move(line);
}

bool DelimitedReader::is_header(const std::string& line, const std::vector<std::string>& needed) {
  check_row_size(line, lines_);
  columns_.clear();
  for (const char delimiter : kDelimiters) {
    Cells names = as_names(cells_of(line, delimiter).value_or(Cells()));
    const auto is_present = [&](std::string_view word) {
      const std::string bare(trim(word));
      return std::ranges::any_of(names, [&](const std::string& name) { return matches_column(bare, name); });
    };
    const auto are_present = [&](const std::string& words) {
      return is_present(words) || std::ranges::all_of(split(words, ","), is_present);
    };
    if (names.size() <= columns_.size() || !std::ranges::all_of(needed, are_present)) continue;
    columns_ = std::move(names);
    delimiter_ = delimiter;
  }
  return columns_.size() > 1;
}

bool matches_column(const std::string& word, const std::string& column) {
  const bool is_pattern = word.find_first_of("*?") != std::string::npos;
  return word == column || (is_pattern && !column.empty() && fnmatch(word.c_str(), column.c_str(), 0) == 0);
}

std::vector<std::string> DelimitedReader::cells_from(std::string row) {
  constexpr int kMaxLinesInRow = 100;
  check_row_size(row, lines_);
  std::optional<Cells> cells = cells_of(row, delimiter_);
  for (int count = 1; !cells; ++count) {
    std::optional<std::string> more;
    try {
      more = lines_.next();
    } catch (const io::BadLineError& error) {
      // This line cannot be skipped: the rest of the quoted cell would be mistaken for rows.
      throw InputError("{}", error.what());
    }
    if (!more || count == kMaxLinesInRow) {
      throw InputError(
          "{}: a quote is not closed within {} lines. Close it, and write a quote in a cell as \"\".", place_,
          kMaxLinesInRow);
    }
    check_row_size(row += "\n" + *more, lines_);
    cells = cells_of(row, delimiter_);
  }
  return std::move(*cells);
}

std::optional<std::vector<std::string>> DelimitedReader::next() {
  while (std::optional<std::string> row =
             first_row_ ? std::exchange(first_row_, std::nullopt) : lines_.next()) {
    place_ = lines_.place();
    Cells cells = cells_from(std::move(*row));
    size_t filled = cells.size();
    while (filled > 0 && cells[filled - 1].empty()) --filled;
    const std::span used = std::span(cells).first(filled);
    if (used.empty() || std::ranges::equal(used, columns_, {}, to_nfkc_casefold)) continue;
    const bool fits_header = filled <= columns_.size() && cells.size() >= columns_.size();
    if (fits_header && width_ == 0) width_ = cells.size();
    // All rows must be equally wide, or an empty last column would hide a stray delimiter that shifts cells.
    if (!fits_header || cells.size() != width_) {
      throw io::BadLineError("{}: the row has {}, but the {} has {}. Give one for each column, {}.", place_,
                             pluralize(std::ssize(cells), "cell"), fits_header ? "first" : "header",
                             fits_header ? width_ : columns_.size(),
                             delimiter_ == '\t' ? "with the whole row on one line"
                                                : fmt::format("in quotes if it holds a '{}'", delimiter_));
    }
    cells.resize(columns_.size());
    return cells;
  }
  return std::nullopt;
}

}  // namespace dtrain::convert
