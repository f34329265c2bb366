#include "html.hpp"

namespace dtrain::report::page {

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

Html table_of(const TextTable& table) {
  Html rows;
  for (const auto& row : table.rows) {
    Html cells;
    for (const std::string& cell : row) {
      cells += html(rows.markup.empty() ? "<th>{}</th>" : "<td>{}</td>", cell);
    }
    rows += html("<tr>{}</tr>\n", cells);
  }
  return html("<div class='card wide'><table>\n{}</table></div>\n", rows);
}

Html legend_entry(int colour, std::string_view name) { return html("<li class='c{}'>{}</li>", colour, name); }

}  // namespace dtrain::report::page
