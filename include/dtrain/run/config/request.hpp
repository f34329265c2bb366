#pragma once

#include "dtrain/config/settings.hpp"
#include "dtrain/mpi/group.hpp"
#include "dtrain/run/config/config.hpp"

namespace dtrain::run {

/// The run that a command line asks for.
struct Request {
  /// The values of the flags --config, --nodes and --accept-changes.
  fs::path config_file;
  std::optional<int64_t> nodes;
  bool accept_changes = false;
  Config config;
  /// The keys that the command line itself gave.
  config::Settings flags;
  /// The names of fields that model.init brings, which `inherit_field_names` has yet to apply.
  config::Settings offered_fields;
  /// The NAME in runs/NAME-DATE-TIME, the folder of a new run with no run.dir.
  std::string name;

  /// Returns the flags and the config keys, which read and write this object.
  config::Keys keys();
};

/// Reads a base config, and applies the command line's keys over it. The base is --config, or else the config
/// of the run in run.dir, or else the default recipe. run.from and model.init add what their files record.
/// Throws InputError for any wrong flag, key or value.
Request read_request(std::span<const std::string> arguments);
/// Splits data.train into its datasets. A path may have commas of its own, so one of the ranks that have the
/// same text looks at what is there. Collective: all ranks must call it, once.
void split_training_set(Request& request, const mpi::Group& group);
/// Applies those of `request.offered_fields` that name fields of data.train. `read_request` leaves that until
/// the ranks have met, so that only one reads the dataset. Collective: all ranks must call it.
void inherit_field_names(Request& request, const mpi::Group& group);

/// Throws InputError if `config` inherits scale.reference_batch from `base` but counts its batch in another
/// unit (samples, tokens or seconds). Mixing the units would scale the learning rate wildly.
void check_reference_unit(const Config& base, const Config& config);
/// Does the same for a number in scale.max_batch.
void check_limit_unit(const Config& base, const Config& config);

/// Throws InputError for a key that the task and the model can never use, unless it has its default or the
/// value that `recorded` gives it. A checkpoint may hold such a value, and must still open.
void refuse_unusable_keys(Config config, const config::Settings& recorded);

/// The text of configs/g2p.ini.
std::string_view default_recipe();

}  // namespace dtrain::run
