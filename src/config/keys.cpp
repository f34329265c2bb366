#include "dtrain/config/keys.hpp"

#include <iomanip>
#include <sstream>

#include "config/suggestions.hpp"
#include "dtrain/config/own_settings.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::config {
namespace {

/// Splits "optim.lr" into {"optim", "lr"}, and "task" into {"", "task"}.
std::pair<std::string, std::string> section_and_leaf(const std::string& name) {
  const size_t dot = name.find('.');
  if (dot == std::string::npos) return {"", name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

void check_range(const Key& key) {
  for (const double number : key.numbers()) {
    if (number < key.minimum || (key.minimum_excluded && number == key.minimum)) {
      throw InputError("it must be {} {}", key.minimum_excluded ? "above" : "at least", key.minimum);
    }
    if (number > key.maximum || (key.maximum_excluded && number == key.maximum)) {
      throw InputError("it must be {} {}", key.maximum_excluded ? "below" : "at most", key.maximum);
    }
  }
}

void set(const Key& key, const std::string& value) {
  if (value.find_first_of("\r\n") != std::string::npos) throw InputError("it must be on one line");
  if (key.choices.empty()) {
    key.read(value);
    check_range(key);
    return;
  }
  const std::string word = lower_case(value);
  if (std::ranges::count(key.choices, word) == 0) throw InputError("choose from {}", join(key.choices, ", "));
  key.read(word);
}

std::string help_with_choices(const Key& key) {
  return key.choices.empty() ? key.help : fmt::format("{}: {}", key.help, join(key.choices, ", "));
}

}  // namespace

Key& Keys::add_parsed(std::string name, std::function<void(std::string_view)> read,
                      std::function<std::string()> write, std::string help) {
  // A key goes after the last one of its section, because an INI file lists a section's keys together.
  const std::string section = section_and_leaf(name).first;
  const auto last = std::ranges::find_if(keys_.rbegin(), keys_.rend(), [&](const Key& key) {
    return section.empty() || key.name.starts_with(section + ".");
  });
  return *keys_.insert(last == keys_.rend() ? keys_.end() : last.base(),
                       Key{std::move(name), std::move(help), std::move(read), std::move(write)});
}

Key& Keys::add_switch(std::string name, bool& field, std::string help) {
  Key& key = add(std::move(name), field, std::move(help));
  key.takes_value = false;
  return key;
}

void Keys::apply(const Settings& settings) const {
  for (const Setting& setting : settings) {
    const Key& key = find(setting);
    try {
      set(key, setting.value);
    } catch (const InputError& error) {
      throw InputError("{}{} cannot be {}: {}.", setting.location.empty() ? "--" : setting.location + ": ",
                       key.name, excerpt(setting.value), error.what());
    }
  }
}

const Key& Keys::find(const Setting& setting) const {
  const auto found = std::ranges::find(keys_, setting.key, &Key::name);
  if (found != keys_.end()) return *found;

  std::vector<std::string> names;
  names.reserve(keys_.size());
  for (const Key& key : keys_) names.push_back(key.name);
  const std::optional<std::string> guess = suggest_key(setting, names);
  if (setting.location.empty()) {
    throw InputError("unknown flag {}.{} {} lists them all.", excerpt("--" + setting.key),
                     guess ? " Did you mean --" + *guess + "?" : "", full_help_flag_);
  }
  if (!guess) {
    throw InputError("{}: unknown key {}. {} lists them all.", setting.location, excerpt(setting.key),
                     full_help_flag_);
  }
  throw InputError("{}: unknown key {}. Did you mean {}?{}", setting.location, excerpt(setting.key), *guess,
                   guess->find('.') == std::string::npos ? " It goes above the first [section]." : "");
}

std::string Keys::ini() const {
  std::string text;
  std::string current;
  for (const Key& key : keys_) {
    const auto [section, leaf] = section_and_leaf(key.name);
    if (section != current) text += fmt::format("\n[{}]\n", current = section);
    std::string value = key.write();
    if (value.find_first_of("#;\"'") != std::string::npos || value != trim(value)) {
      value = (std::ostringstream() << std::quoted(value)).str();
    }
    text += fmt::format("{} ={}{}\n", leaf, value.empty() ? "" : " ", value);
  }
  return text;
}

std::string Keys::help() const {
  std::string text;
  for (const Key& key : keys_) {
    const std::string value = key.takes_value ? key.write() : "";
    text += fmt::format("  --{:<23} {}{}\n", key.name, help_with_choices(key),
                        value.empty() ? "" : " [" + value + "]");
  }
  return text;
}

std::string Keys::markdown() const {
  std::string text = "| Key | Meaning | Default | Change on resume |\n| --- | --- | --- | --- |\n";
  for (const Key& key : keys_) {
    const std::string value = key.write();
    const char* change = "yes";
    if (key.on_resume == OnResume::guarded) change = "with `--accept-changes`";
    if (key.on_resume == OnResume::fixed) change = "no";
    text += fmt::format("| `{}` | {} | {} | {} |\n", key.name, help_with_choices(key),
                        value.empty() ? "" : "`" + value + "`", change);
  }
  return text;
}

std::vector<std::string> key_names(KeyGroup group) {
  OwnSettings settings;
  Keys keys;
  group(keys, settings);
  std::vector<std::string> names;
  for (const Key& key : keys.all()) names.push_back(key.name);
  return names;
}

void refuse_exclusive_keys(KeyGroup group, OwnSettings settings, std::string_view owner,
                           std::string_view chosen) {
  OwnSettings defaults;
  Keys default_keys;
  Keys given_keys;
  group(default_keys, defaults);
  group(given_keys, settings);
  for (const Key& key : given_keys.all()) {
    if (!key.is_exclusive || key.write() == default_keys.find({.key = key.name}).write()) continue;
    throw InputError("{} is for {}, but {}. Leave it out.", key.name, owner, chosen);
  }
}

}  // namespace dtrain::config
