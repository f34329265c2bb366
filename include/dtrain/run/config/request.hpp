#pragma once

#include <optional>
#include <span>
#include <string>

#include "dtrain/run/config/config.hpp"

namespace dtrain {

/// The flags of `dtrain train` that are not config keys.
struct TrainFlags {
  fs::path config;
  std::optional<int64_t> nodes;
  bool accept_changes = false;

  void declare(Keys& keys);
};

/// What the user asked for.
struct Request {
  TrainFlags flags;
  Config config;
  /// What a new run's folder is named after.
  std::string name;
};

/// Lays the command line over --config; or else over the config saved in run.dir; or else over the
/// default recipe. Throws InputError for any wrong flag, key or value.
Request read_request(std::span<const std::string> arguments);

/// Throws InputError if `config` has its batch in another unit than `base`, whose reference batch it takes.
/// That would scale the rate wildly.
void check_reference_unit(const Config& base, const Config& config);

/// The text of configs/g2p.ini.
std::string_view default_recipe();

}  // namespace dtrain
