#pragma once

#include <optional>
#include <span>
#include <string>

#include "dtrain/config/keys.hpp"

namespace dtrain::config {

/// Returns the one of `keys` that an unknown setting was meant for: the key that other trainers call by that
/// name, or one that it misspells. Returns nullopt in doubt, since a wrong guess is worse than none.
std::optional<std::string> suggest_key(const Setting& unknown, std::span<const std::string> keys);

}  // namespace dtrain::config
