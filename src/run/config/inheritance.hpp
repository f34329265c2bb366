#pragma once

#include "dtrain/config/settings.hpp"

namespace dtrain::run {

/// Returns the settings of `source` that give its weights their meaning, such as the model's sizes and how
/// images are prepared, for the keys that `named` leaves out or at auto. With `check_fields`, the names of
/// the fields are taken only if the data.train of `named` has such fields.
config::Settings inherited_settings(const config::Settings& source, const config::Settings& named,
                                    bool check_fields);

}  // namespace dtrain::run
