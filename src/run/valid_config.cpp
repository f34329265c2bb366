#include <algorithm>
#include <cctype>

#include "dtrain/core/error.hpp"
#include "dtrain/run/sections.hpp"

namespace dtrain {
namespace {

/// The NAME of "NAME=...", or nothing.
std::string_view name_in(std::string_view text) {
  const std::string_view name = trim(text.substr(0, text.find('=')));
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  return text.find('=') != std::string_view::npos && std::ranges::all_of(name, plain) ? name : "";
}

/// A comma that no name follows is part of a path.
std::vector<ValidConfig::Set> parse_sets(std::string_view text) {
  std::vector<ValidConfig::Set> sets;
  while (!text.empty()) {
    size_t end = text.find(',');
    while (end != std::string_view::npos && name_in(text.substr(end + 1)).empty()) {
      end = text.find(',', end + 1);
    }
    const std::string_view item = text.substr(0, end);
    const std::string name(name_in(item));
    const std::string_view path = trim(item.substr(item.find('=') + 1));
    if (name.empty() || path.empty() || std::ranges::count(sets, name, &ValidConfig::Set::name) > 0) {
      throw InputError(
          "give each set a name of its own, in letters and digits, as in: news=data/news, web=data/web");
    }
    values::read(path, sets.emplace_back(ValidConfig::Set{.name = name}).path);
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return sets;
}

std::string write_sets(const std::vector<ValidConfig::Set>& sets) {
  std::vector<std::string> items;
  items.reserve(sets.size());
  for (const auto& [name, path] : sets) items.push_back(name + "=" + path.string());
  return join(items, ", ");
}

}  // namespace

void ValidConfig::declare(Keys& keys) {
  keys.add("valid.every", every, "how often to validate; it is also done at the end")
      .positive()
      .resume(OnResume::free);
  keys.add("valid.metric", metric, "what makes a checkpoint the best; auto is the task's first metric")
      .resume(OnResume::free);
  keys.add("valid.higher_is_better", higher_is_better, "auto",
           "for a valid.metric that a script model returns")
      .resume(OnResume::free);
  keys.add("valid.ema", ema, "with optim.ema, whether validation, eval and predict use the average")
      .resume(OnResume::free);
  keys.add("valid.patience", patience, "none",
           "finish after so many validations in a row with no better metric")
      .at_least(1)
      .resume(OnResume::free);
  keys.add_parsed(
          "valid.sets", [this](std::string_view text) { sets = parse_sets(text); },
          [this] { return write_sets(sets); },
          "more sets to score beside data.valid, as in news=data/news, web=data/web")
      .resume(OnResume::free);
  keys.add("valid.quick_every", quick_every, "never",
           "how often to do a quick validation between the full ones")
      .positive()
      .resume(OnResume::free);
  keys.add("valid.quick_samples", quick_samples, "none",
           "a quick validation scores a fixed subset of so many; with none, it is the loss alone, of all")
      .at_least(1)
      .resume(OnResume::free);
}

}  // namespace dtrain
