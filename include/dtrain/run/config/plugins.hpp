#pragma once

#include "dtrain/config/keys.hpp"
#include "dtrain/core/filesystem.hpp"

namespace dtrain::run {

/// Loads the libraries that the key `plugin` names, which add choices to `Config::keys`. Only the first call
/// that names any has an effect, so the command line's plug-ins replace a saved config's.
void use_plugins(const config::Settings& settings);

// A library runs its author's code, so only this user's own words may name one: the command line, a config
// file that it names, or a run's config.ini that this user owns.

/// Reads a config file. If it is the config.ini of another user's run, `plugin` and model.ops are left out.
config::Settings read_config_file(const fs::path& path);

/// Parses the config within a checkpoint. Its `plugin` and model.ops are replaced by those in the config.ini
/// of the checkpoint's run, if this user owns that file.
config::Settings settings_in_checkpoint(const std::string& ini, const fs::path& checkpoint);

/// Applies `settings` to `keys`. If they are refused after a plug-in was left out of them, the error says so.
void apply_explaining_plugins(const config::Keys& keys, const config::Settings& settings);

}  // namespace dtrain::run
