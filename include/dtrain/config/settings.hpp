#pragma once

#include <span>

#include "dtrain/config/keys.hpp"

namespace dtrain::config {

struct CommandLine {
  Settings settings;
  /// The arguments that are not flags, and all those after `--`.
  std::vector<std::string> operands;
};

/// Reads `--key value` and `--key=value`, in order. Throws InputError for a flag that `keys` lacks.
CommandLine parse_command_line(std::span<const std::string> arguments, const Keys& keys);
bool asks_for_help(std::span<const std::string> arguments);

/// Reads an INI file. `#` or `;` begins a comment at the start of a line or after a space; a value
/// in quotes may hold either, and a quote after a backslash. A key given twice is an error.
Settings read_ini(const fs::path& path);
/// Works as `read_ini` on text in memory. Error messages use `name` as the file's name.
Settings parse_ini(std::string_view text, const std::string& name);

/// Returns the value of a key's last setting, or "" if it has none.
std::string last_value(const Settings& settings, std::string_view key);

inline Settings operator+(Settings first, const Settings& later) {
  first.insert(first.end(), later.begin(), later.end());
  return first;
}

/// Returns the last setting of a key, or null.
const Setting* last_setting(const Settings& settings, std::string_view key);

}  // namespace dtrain::config
