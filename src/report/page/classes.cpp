#include <algorithm>
#include <array>

#include "dtrain/core/units.hpp"
#include "dtrain/report/summary.hpp"
#include "report/classes/view.hpp"
#include "sections.hpp"

namespace dtrain::report::page {
namespace {

using metrics::kNoClass;

/// The rows of the two tables that stand side by side. Up to twice as many classes are all shown there.
constexpr size_t kTableRows = 12;
constexpr size_t kMaxClassesListed = 2000;
constexpr size_t kMaxMatrixClasses = 24;
constexpr size_t kLongestTooltip = 200;
/// In the matrix, this stands for all classes that have no row and column of their own.
constexpr int64_t kOtherClasses = -2;

/// <bdi> keeps a name in Arabic or Hebrew from reordering the text around it.
Html class_name(const ClassView& view, int64_t label) {
  if (label == kOtherClasses) return html("<i>(others)</i>");
  const ClassView::Class* one = view.find(label);
  if (one == nullptr) return html("<i>{}</i>", view.name(label));
  return html("<bdi title='label {}: {}'>{}</bdi>", label, visible_name(one->name, kLongestTooltip),
              view.name(label));
}

Html share_cell(double share, int colour) {
  if (!std::isfinite(share)) return html("<td>-</td>");
  return html("<td>{}<span class='meter c{}' style='--share:{:.3f}'></span></td>", percent_text(share, 1),
              colour, std::min(share, 1.0));
}

Html class_table(const ClassView& view, size_t most) {
  const metrics::ClassResults& results = view.results();
  Html heads;
  for (const std::string& name : results.score_names) {
    heads += html("<th scope='col'>{}</th>", score_heading(name));
  }
  Html rows;
  for (const ClassView::Class* one :
       std::span(view.weakest()).first(std::min(results.classes.size(), most))) {
    Html cells = share_cell(one->scores.front(), 0);
    for (const double score : std::span(one->scores).subspan(1)) {
      cells += html("<td>{}</td>", percent_text(score, 1));
    }
    rows += html("<tr><th scope='row'>{}</th>{}<td>{}</td></tr>\n", class_name(view, one->label), cells,
                 with_commas(one->count));
  }
  return html(
      "<table class='scores'><thead><tr><th scope='col'>class</th>{}<th scope='col'>{}s</th></tr></thead>\n"
      "<tbody>{}</tbody></table>",
      heads, results.unit, rows);
}

Html confusion_table(const ClassView& view, size_t most) {
  const std::span cells(view.confusions());
  if (cells.empty()) return html("<p>None: every prediction is right.</p>");
  Html rows;
  for (const ClassView::Cell& cell : cells.first(std::min(cells.size(), most))) {
    rows += html("<tr><th scope='row'>{}</th><td class='name'>{}</td><td>{}</td>{}</tr>\n",
                 class_name(view, cell.truth), class_name(view, cell.predicted), with_commas(cell.count),
                 share_cell(view.share(cell), 1));
  }
  return html(
      "<table class='scores'><thead><tr><th scope='col'>true class</th><th scope='col' class='name'>taken "
      "for</th><th scope='col'>{}s</th><th scope='col'>of the true class</th></tr></thead>\n"
      "<tbody>{}</tbody></table>",
      view.results().unit, rows);
}

/// How many classes have a first score in each tenth of its range.
Html score_histogram(const ClassView& view) {
  constexpr int kBins = 10;
  std::array<int64_t, kBins> counts{};
  for (const ClassView::Class& one : view.results().classes) {
    if (std::isnan(one.scores.front())) continue;
    ++counts.at(std::min(static_cast<int>(one.scores.front() * kBins), kBins - 1));
  }
  const auto tallest = static_cast<double>(std::max<int64_t>(std::ranges::max(counts), 1));
  Html bins;
  for (int bin = 0; bin < kBins; ++bin) {
    bins += html("<li><b>{}</b><span style='--share:{:.3f}'></span>{}–{}%</li>", with_commas(counts.at(bin)),
                 static_cast<double>(counts.at(bin)) / tallest, 10 * bin, 10 * (bin + 1));
  }
  return html("<div class='card'><h3>Classes by {}</h3><ol class='histogram'>{}</ol></div>\n",
              score_heading(view.results().score_names.front()), bins);
}

/// Writes a count in at most four characters.
std::string short_count(int64_t count) {
  if (count < 10'000) return std::to_string(count);
  auto value = static_cast<double>(count) / 1000;
  std::string_view prefixes = "kMGTP";
  for (; value >= 999.5; prefixes.remove_prefix(1)) value /= 1000;
  return fmt::format("{:.{}f}{}", value, value < 9.95 ? 1 : 0, prefixes.front());
}

/// The confusion matrix of a few classes, with one row and column for all others, and one for no class.
class MatrixTable {
 public:
  explicit MatrixTable(const ClassView& view) : view_(view), columns_(view.matrix_labels(kMaxMatrixClasses)) {
    const auto slot = [&](int64_t label) {
      return label == kNoClass || std::ranges::count(columns_, label) > 0 ? label : kOtherClasses;
    };
    bool has_no_class = view.results().thresholds.has_value();
    for (const auto& [truth, predicted, count] : view.results().confusion) {
      counts_[{slot(truth), slot(predicted)}] += count;
      has_no_class = has_no_class || predicted == kNoClass;
    }
    if (columns_.size() < view.results().classes.size()) columns_.push_back(kOtherClasses);
    rows_ = columns_;
    if (has_no_class) columns_.push_back(kNoClass);
    if (view.results().thresholds) rows_.push_back(kNoClass);
  }

  [[nodiscard]] Html draw() const {
    Html heads;
    for (const int64_t label : columns_) heads += html("<th scope='col'>{}</th>", class_name(view_, label));
    Html rows;
    for (const int64_t truth : rows_) {
      Html cells;
      for (const int64_t predicted : columns_) cells += cell(truth, predicted);
      rows += html("<tr><th scope='row'>{}</th>{}</tr>\n", class_name(view_, truth), cells);
    }
    return html(
        "<table class='matrix{}'><thead><tr><td>true class ↓<br>predicted →</td>{}</tr></thead>\n"
        "<tbody>{}</tbody></table>",
        std::string(columns_.size() <= 12 ? " roomy" : ""), heads, rows);
  }

 private:
  [[nodiscard]] Html cell(int64_t truth, int64_t predicted) const {
    const auto found = counts_.find({truth, predicted});
    if (found == counts_.end() || (truth < 0 && predicted < 0)) return html("<td></td>");
    const int64_t count = found->second;
    const ClassView::Class* row = view_.find(truth);
    const int64_t whole = std::max(row != nullptr ? row->count : view_.find(predicted)->predicted, count);
    const double share = static_cast<double>(count) / static_cast<double>(whole);
    // The square root lets a confusion of a few percent show.
    return html("<td class='{}' style='--share:{:.2f}' title='{}, {} of the {}'>{}</td>",
                std::string(truth == predicted ? "hit" : "miss"), std::sqrt(share),
                pluralize(count, view_.results().unit), percent_text(share, 1),
                std::string(row != nullptr ? "row" : "column"), short_count(count));
  }

  const ClassView& view_;
  std::vector<int64_t> columns_;
  std::vector<int64_t> rows_;
  std::map<std::pair<int64_t, int64_t>, int64_t> counts_;
};

std::string matrix_note(const metrics::ClassResults& results) {
  std::string note =
      "Blue is right and orange is wrong. The stronger the colour, the larger the share of the class.";
  if (results.classes.size() > kMaxMatrixClasses) {
    note = fmt::format("These are the {} most confused classes, each beside those that it is taken for. {}",
                       kMaxMatrixClasses, note);
  }
  if (results.thresholds) {
    note += " The last column has the missed objects, and the last row the false boxes.";
  }
  if (results.cells_left_out > 0) {
    note +=
        fmt::format(" The {} rarest confusions are not counted here.", with_commas(results.cells_left_out));
  }
  return note;
}

/// The card can take the focus, so that a keyboard can scroll a wide table.
Html table_card(const std::string& kind, const std::string& title, const Html& content) {
  return html("<div class='card wide {0}' role='group' aria-label='{1}' tabindex='0'><h3>{1}</h3>{2}</div>\n",
              kind, title, content);
}

}  // namespace

Html class_results_of(const metrics::ClassResults& results, const std::string& source) {
  const ClassView view(results);
  const size_t classes = results.classes.size();
  const bool shows_all = classes <= 2 * kTableRows;
  Html body =
      html("<p class='faint'>From {}: {}. {}</p>\n", source, view.size_text(), view.thresholds_text());
  if (classes == 0) return body;
  const size_t rows = shows_all ? std::max(classes, kTableRows) : kTableRows;
  body += html("<div class='tables'>{}{}</div>\n",
               table_card("weakest", shows_all ? "Each class, the weakest first" : "The weakest classes",
                          class_table(view, rows)),
               table_card("confusions", "The commonest confusions", confusion_table(view, rows)));
  if (!shows_all) body += score_histogram(view);
  body += table_card("confusion-matrix", "Confusion matrix",
                     html("<p class='faint'>{}</p>{}", matrix_note(results), MatrixTable(view).draw()));
  if (shows_all) return body;
  const std::string all = with_commas(std::ssize(results.classes));
  const std::string title = classes <= kMaxClassesListed
                                ? fmt::format("All {} classes", all)
                                : fmt::format("The weakest {} of {} classes; --json has them all",
                                              with_commas(kMaxClassesListed), all);
  body += html("<details class='all'><summary>{}</summary><div class='card wide'>{}</div></details>\n", title,
               class_table(view, kMaxClassesListed));
  return body;
}

Html classes_of(const RunLog& run) {
  const ValidatedClasses found = ValidatedClasses::read(run);
  if (found.sets.empty() && found.problem.empty()) return {};
  Html body = found.sets.empty() ? html("<p class='card'>{}</p>", found.problem) : Html();
  for (const auto& [name, results] : found.sets) {
    body += name.empty() ? class_results_of(results, found.source())
                         : html("<details><summary>On {}</summary>{}</details>\n", name,
                                class_results_of(results, "the same step"));
  }
  return html("<section id='classes'><h2>Classes</h2>\n{}</section>\n", body);
}

}  // namespace dtrain::report::page
