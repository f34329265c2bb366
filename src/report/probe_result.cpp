#include "dtrain/report/probe_result.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dtrain/core/units.hpp"
#include "dtrain/report/summary.hpp"

namespace dtrain::report {
namespace {

Json settings_json(const config::Settings& settings) {
  Json json = Json::object();
  for (const config::Setting& setting : settings) json[setting.key] = setting.value;
  return json;
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string ini_lines(config::Settings settings) {
  const auto section_of = [](const config::Setting& setting) {
    return setting.key.substr(0, setting.key.find('.'));
  };
  std::ranges::stable_sort(settings, {}, section_of);
  std::string text;
  std::string section;
  for (const config::Setting& setting : settings) {
    if (std::exchange(section, section_of(setting)) != section_of(setting)) {
      text += fmt::format("\n[{}]\n", section);
    }
    text += fmt::format("{} = {}\n", setting.key.substr(section.size() + 1), setting.value);
  }
  return text;
}

std::string trial_name(const ProbeResult::Trial& trial) {
  if (!trial.remedy.empty()) return trial.remedy;
  return trial.keeps_up ? "as it is" : fmt::format("less data, seed +{}", trial.seed);
}

std::string_view verdict_of(const ProbeResult::Trial& trial) {
  if (!trial.keeps_up) return "sets a mark";
  return *trial.keeps_up ? "keeps up" : "falls behind";
}

}  // namespace

bool ProbeResult::leaves_present_limit() const {
  return !stopped_looking.empty() && present_max_batch > max_batch &&
         std::ranges::none_of(trials, [&](const Trial& trial) {
           return trial.remedy.empty() && trial.keeps_up == false && trial.batch <= present_max_batch;
         });
}

config::Settings ProbeResult::settings(bool remedied) const {
  const std::optional<int64_t> limit = remedied ? remedied_max_batch : max_batch;
  if (!limit || leaves_present_limit()) return {};
  config::Settings keys = remedied ? remedy : config::Settings();
  if (assumes_reference) {
    keys.push_back({.key = "scale.reference_batch", .value = std::to_string(reference_batch)});
  }
  keys.push_back({.key = "scale.max_batch", .value = std::to_string(*limit)});
  return keys;
}

Json ProbeResult::to_json() const {
  Json listed = Json::array();
  for (const Trial& trial : trials) {
    listed.push_back({{"batch", trial.batch},
                      {"remedy", trial.remedy.empty() ? Json() : Json(trial.remedy)},
                      {"settings", settings_json(trial.settings)},
                      {"seed", trial.seed},
                      {"share", trial.share},
                      {"steps", trial.steps},
                      {"samples", trial.samples},
                      {"peak_lr", trial.peak_lr},
                      {"loss", trial.loss},
                      {"mark", trial.mark},
                      {"keeps_up", or_null(trial.keeps_up)},
                      {"seconds", trial.seconds}});
  }
  return {{"max_batch", or_null(max_batch)},
          {"stopped_looking", stopped_looking.empty() ? Json() : Json(stopped_looking)},
          {"remedied_max_batch", or_null(remedied_max_batch)},
          {"settings", settings_json(settings(/*remedied=*/true))},
          {"reference_batch", reference_batch},
          {"unit", unit},
          {"work", work},
          {"seconds", seconds},
          {"trials", listed}};
}

std::string ProbeResult::trial_text(const Trial& trial) const {
  return fmt::format("{}, {}: loss {} after {}; {}", pluralize(trial.batch, unit), trial_name(trial),
                     number_text(trial.loss), pluralize(trial.steps, "step"), verdict_of(trial));
}

TextTable ProbeResult::table() const {
  TextTable table{
      {{"global batch", "config", "share of the run", "steps", "peak lr", "loss", "mark", "verdict"}}};
  for (const Trial& trial : trials) {
    table.rows.push_back({with_commas(trial.batch), trial_name(trial), percent_text(trial.share, 1),
                          with_commas(trial.steps), number_text(trial.peak_lr), number_text(trial.loss),
                          number_text(trial.mark), std::string(verdict_of(trial))});
  }
  return table;
}

std::string ProbeResult::plot_text() const {
  constexpr double kFirstColumn = 5;
  constexpr double kHighestMarkColumn = 35;
  constexpr double kLastColumn = 50;
  std::vector<Trial> shown = trials;
  std::erase_if(shown, [](const Trial& trial) { return !trial.keeps_up; });
  double lowest = NAN;
  double highest_mark = NAN;
  for (const Trial& trial : shown) {
    lowest = std::fmin(lowest, std::fmin(trial.loss, trial.mark));
    highest_mark = std::fmax(highest_mark, trial.mark);
  }
  if (!(lowest < highest_mark)) return "";
  const auto column_of = [&](double loss) {
    const double column =
        std::lerp(kFirstColumn, kHighestMarkColumn, (loss - lowest) / (highest_mark - lowest));
    return static_cast<size_t>(std::ceil(std::fmin(column, kLastColumn)));
  };
  std::ranges::stable_sort(shown, {},
                           [](const Trial& trial) { return std::pair(!trial.remedy.empty(), trial.batch); });
  TextTable plot;
  for (const Trial& trial : shown) {
    std::string bar(column_of(trial.loss), '#');
    if (bar.size() == column_of(INFINITY)) bar += '>';
    bar.resize(std::max(bar.size(), column_of(trial.mark)), ' ');
    plot.rows.push_back(
        {with_commas(trial.batch), trial_name(trial), bar.insert(column_of(trial.mark), "|")});
  }
  return fmt::format(
      "The loss of each trial, from {} up. A trial keeps up if it ends before its mark, |.\n{}",
      number_text(lowest), plot.str());
}

std::string ProbeResult::advice_text() const {
  if (!max_batch) {
    return fmt::format("No limit was measured. The probe stopped looking, since {}.\n", stopped_looking);
  }
  const auto size_text = [&](int64_t batch) {
    return fmt::format("{}, {:.4g} times the reference batch", pluralize(batch, unit),
                       static_cast<double>(batch) / static_cast<double>(reference_batch));
  };
  const auto unless_found = [](const std::string& reason) {
    return reason.empty()
               ? ""
               : fmt::format("The limit may be higher: the probe stopped looking, since {}.\n", reason);
  };
  std::string text = fmt::format("As it is, the recipe keeps up to a global batch of {}.\n{}",
                                 size_text(*max_batch), unless_found(stopped_looking));
  if (leaves_present_limit()) {
    return text + fmt::format("That is no reason to change the present limit of {}.\n",
                              with_commas(present_max_batch.value_or(0)));
  }
  text += "Set this in the config:\n" + ini_lines(settings(/*remedied=*/false));
  if (!remedy.empty()) {
    text += fmt::format("\nWith a remedy, it keeps up to {}.\n{}For that, set these instead:\n{}",
                        size_text(remedied_max_batch.value_or(0)), unless_found(remedy_stopped_looking),
                        ini_lines(settings(/*remedied=*/true)));
  } else if (!remedy_stopped_looking.empty()) {
    text += fmt::format("\nThe probe could not try every remedy, since {}.\n", remedy_stopped_looking);
  } else if (std::ranges::any_of(trials, [](const Trial& trial) { return !trial.remedy.empty(); })) {
    text += "\nNo remedy that was tried kept up at a larger batch.\n";
  }
  return text;
}

}  // namespace dtrain::report
