#pragma once

#include <algorithm>
#include <any>
#include <map>
#include <span>
#include <typeindex>

#include "dtrain/config/keys.hpp"

namespace dtrain::config {

/// The settings that tasks, models or optimizers declare for themselves. Each group of settings is a struct
/// with a method `declare(Keys&)`, and is looked up by its type.
class OwnSettings {
 public:
  template <class Group>
  [[nodiscard]] Group get() const {
    const auto found = groups_.find(typeid(Group));
    return found == groups_.end() ? Group() : std::any_cast<Group>(found->second);
  }

  template <class Group>
  Group& edit() {
    return std::any_cast<Group&>(groups_.try_emplace(typeid(Group), Group()).first->second);
  }

 private:
  std::map<std::type_index, std::any> groups_;
};

/// Declares the keys of one group of settings. A kind of task, model or optimizer lists `keys_of<Group>` in
/// its field `keys`, and several kinds may list the same group.
using KeyGroup = void (*)(Keys&, OwnSettings&);

template <class Group>
void keys_of(Keys& keys, OwnSettings& settings) {
  settings.edit<Group>().declare(keys);
}

/// Declares the own keys of all `kinds`, and returns the names of the kinds.
template <class Kind>
std::vector<std::string> declare_kinds(std::span<const Kind> kinds, Keys& keys, OwnSettings& settings) {
  std::vector<std::string> names;
  std::vector<KeyGroup> declared;
  for (const Kind& kind : kinds) {
    names.push_back(kind.name);
    for (const KeyGroup group : kind.keys) {
      if (std::ranges::count(declared, group) == 0) declared.emplace_back(group)(keys, settings);
    }
  }
  return names;
}

std::vector<std::string> key_names(KeyGroup group);

/// Returns the names of the own keys of `kinds` that are in none of the `used` groups.
template <class Kind>
std::vector<std::string> keys_of_other_kinds(std::span<const Kind> kinds, std::span<const KeyGroup> used) {
  std::vector<std::string> names;
  for (const Kind& kind : kinds) {
    for (const KeyGroup group : kind.keys) {
      if (std::ranges::count(used, group) == 0) {
        std::ranges::copy(key_names(group), std::back_inserter(names));
      }
    }
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

/// Throws InputError if `settings` changes an exclusive key of `group`, which belongs to `owner`. `chosen`
/// says what the run has instead, as in "the task is ctc".
void refuse_exclusive_keys(KeyGroup group, OwnSettings settings, std::string_view owner,
                           std::string_view chosen);

/// Refuses the exclusive keys of every group that is not among the `used` ones.
template <class Kind>
void refuse_keys_of_other_kinds(std::span<const Kind> kinds, std::span<const KeyGroup> used,
                                const OwnSettings& settings, std::string_view chosen) {
  for (const Kind& kind : kinds) {
    for (const KeyGroup group : kind.keys) {
      if (std::ranges::count(used, group) == 0) refuse_exclusive_keys(group, settings, kind.name, chosen);
    }
  }
}

}  // namespace dtrain::config
