#include "report/classes/view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <list>

#include "dtrain/core/normal_forms.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/report/classes.hpp"
#include "dtrain/report/summary.hpp"

namespace dtrain::report {
namespace {

using metrics::kNoClass;

constexpr size_t kLongestClassName = 36;

/// The joiners U+200C and U+200D are not escaped, since Persian and emoji are spelt with them.
std::string visible_character(std::string_view letter) {
  constexpr std::array<std::pair<uint32_t, uint32_t>, 6> kUnseen = {{{0x61c, 0x61c},
                                                                     {0x200b, 0x200b},
                                                                     {0x200e, 0x200f},
                                                                     {0x2028, 0x202e},
                                                                     {0x2060, 0x206f},
                                                                     {0xfeff, 0xfeff}}};
  if (letter.size() == 1) return printable_line(letter);
  uint32_t code = static_cast<unsigned char>(letter[0]) & (0x7fU >> letter.size());
  for (const char byte : letter.substr(1)) code = (code << 6U) | (static_cast<unsigned char>(byte) & 0x3fU);
  const bool is_unseen = std::ranges::any_of(
      kUnseen, [&](const auto& range) { return code >= range.first && code <= range.second; });
  return is_unseen ? fmt::format("\\u{:04x}", code) : printable_line(letter);
}

/// A name gets its label after it, as in "crane #134", if it is empty, looks like another, or ends that way.
std::vector<std::string> distinct_names(std::span<const ClassView::Class> classes) {
  std::vector<std::string> names;
  std::vector<std::string> looks;
  std::map<std::string, int64_t> counts = {
      {"", 1}, {"(background)", 1}, {"(not finite)", 1}, {"(others)", 1}};
  for (const ClassView::Class& one : classes) {
    const std::string name = visible_name(one.name, kLongestClassName);
    const std::vector<std::string_view> words = split_words(name);
    names.push_back(join(std::vector<std::string>(words.begin(), words.end()), " "));
    ++counts[looks.emplace_back(to_nfkc(names.back()))];
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t mark = names[i].rfind('#');
    const bool has_label = mark != std::string::npos && parse_integer(names[i].substr(mark + 1));
    if (counts[looks[i]] == 1 && !has_label) continue;
    names[i] += fmt::format("{}#{}", names[i].empty() ? "" : " ", classes[i].label);
  }
  return names;
}

/// Sets of labels that grow and merge, each in the order in which its labels came.
class LabelGroups {
 public:
  [[nodiscard]] size_t size() const { return labels().size(); }
  [[nodiscard]] bool has(int64_t label) const { return std::ranges::count(labels(), label) > 0; }

  void link(int64_t a, int64_t b) {
    size_t first = group_of(a);
    size_t second = group_of(b);
    if (first == second) return;
    if (first > second) std::swap(first, second);
    groups_[first].splice(groups_[first].end(), groups_[second]);
  }

  [[nodiscard]] std::vector<int64_t> labels() const {
    std::vector<int64_t> all;
    for (const std::list<int64_t>& group : groups_) all.insert(all.end(), group.begin(), group.end());
    return all;
  }

 private:
  size_t group_of(int64_t label) {
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (std::ranges::count(groups_[i], label) > 0) return i;
    }
    groups_.push_back({label});
    return groups_.size() - 1;
  }

  std::vector<std::list<int64_t>> groups_;
};

}  // namespace

std::string visible_name(std::string_view name, size_t most) {
  const std::vector<std::string_view> letters = split_characters(name);
  const bool is_cut = letters.size() > most;
  const size_t tail = most / 3;
  std::string shown;
  for (size_t i = 0; i < letters.size(); ++i) {
    if (is_cut && i == most - tail - 1) {
      shown += "…";
      i = letters.size() - tail;
    }
    shown += visible_character(letters[i]);
  }
  return shown;
}

std::string score_heading(const std::string& name) {
  const std::map<std::string, std::string> headings = {{"ap", "AP"},           {"ap50", "AP50"},
                                                       {"mask_ap", "mask AP"}, {"mask_ap50", "mask AP50"},
                                                       {"f1", "F1"},           {"iou", "IoU"}};
  const auto found = headings.find(name);
  return found == headings.end() ? name : found->second;
}

ClassView::ClassView(const metrics::ClassResults& results)
    : results_(results), names_(distinct_names(results.classes)), confusions_(results.confusion) {
  for (const Class& one : results.classes) weakest_.push_back(&one);
  // Among classes with one score, the larger says more.
  std::ranges::stable_sort(weakest_, {}, [](const Class* one) {
    return std::pair(std::isnan(one->scores.front()) ? 2 : one->scores.front(), -one->count);
  });
  std::erase_if(confusions_, [](const Cell& cell) { return cell.truth == cell.predicted; });
  std::ranges::stable_sort(confusions_, std::greater(), &Cell::count);
}

const ClassView::Class* ClassView::find(int64_t label) const {
  const std::optional<size_t> index = results_.index_of(label);
  return index ? &results_.classes[*index] : nullptr;
}

std::string ClassView::name(int64_t label) const {
  if (const std::optional<size_t> index = results_.index_of(label)) return names_[*index];
  return results_.thresholds ? "(background)" : "(not finite)";
}

double ClassView::share(const Cell& cell) const {
  const Class* truth = find(cell.truth);
  return truth == nullptr ? NAN : static_cast<double>(cell.count) / static_cast<double>(truth->count);
}

std::vector<int64_t> ClassView::matrix_labels(size_t most) const {
  if (results_.classes.size() <= most) {
    std::vector<int64_t> all(results_.classes.size());
    std::ranges::transform(results_.classes, all.begin(), &Class::label);
    return all;
  }
  LabelGroups groups;
  for (const Cell& cell : confusions_) {
    if (cell.truth == kNoClass || cell.predicted == kNoClass) continue;
    if (groups.size() + (groups.has(cell.truth) ? 0 : 1) + (groups.has(cell.predicted) ? 0 : 1) > most) break;
    groups.link(cell.truth, cell.predicted);
  }
  for (size_t i = 0; groups.size() < most; ++i) groups.link(weakest_[i]->label, weakest_[i]->label);
  return groups.labels();
}

std::string ClassView::size_text() const {
  int64_t total = 0;
  int64_t classes = 0;
  for (const Class& one : results_.classes) {
    total += one.count;
    classes += one.count > 0 ? 1 : 0;
  }
  return fmt::format("{} of {}", pluralize(total, results_.unit), pluralize(classes, "class"));
}

std::string ClassView::thresholds_text() const {
  if (!results_.thresholds) return "";
  return fmt::format(
      "Recall, precision and confusions count boxes with a score of {:g} or more, at an IoU of {:g}.",
      results_.thresholds->min_score, results_.thresholds->min_iou);
}

std::string classes_text(const metrics::ClassResults& results, size_t most_classes, size_t most_confusions) {
  const ClassView view(results);
  const size_t all = results.classes.size();
  const std::string counted = results.unit + "s";
  TextTable classes{
      {{all > most_classes ? fmt::format("weakest of {}", with_commas(std::ssize(results.classes)))
                           : "class"}}};
  for (const std::string& name : results.score_names) classes.rows[0].push_back(score_heading(name));
  classes.rows[0].push_back(counted);
  for (const ClassView::Class* one : std::span(view.weakest()).first(std::min(all, most_classes))) {
    classes.rows.push_back({view.name(one->label)});
    for (const double score : one->scores) classes.rows.back().push_back(percent_text(score, 1));
    classes.rows.back().push_back(with_commas(one->count));
  }
  TextTable confusions{{{"true class", "taken for", counted, "of the true class"}}};
  const std::span cells(view.confusions());
  for (const ClassView::Cell& cell : cells.first(std::min(cells.size(), most_confusions))) {
    confusions.rows.push_back({view.name(cell.truth), view.name(cell.predicted), with_commas(cell.count),
                               percent_text(view.share(cell), 1)});
  }
  return classes.str() + (cells.empty() ? "" : "The commonest confusions:\n" + confusions.str()) +
         (results.thresholds ? view.thresholds_text() + "\n" : "");
}

}  // namespace dtrain::report
