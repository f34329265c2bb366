#pragma once

#include "dtrain/config/settings.hpp"

namespace dtrain::run {

/// Returns the settings of `source` that give its weights their meaning, such as the model's sizes and how
/// images are prepared, for the keys that `named` leaves out or at auto.
config::Settings inherited_settings(const config::Settings& source, const config::Settings& named);

/// Removes the settings that name fields of the data, and returns them.
config::Settings extract_field_names(config::Settings& settings);
/// Returns the fields of a dataset, or none if it cannot be read, which the run itself will report.
std::vector<std::string> fields_of_dataset(const fs::path& path);
/// Returns those of `settings` whose values list nothing but some of `fields`.
config::Settings naming_only(const std::vector<std::string>& fields, config::Settings settings);

}  // namespace dtrain::run
