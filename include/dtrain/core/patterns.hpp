#pragma once

#include <span>
#include <string>

/// Patterns that pick a model's tensors by name.
namespace dtrain {

/// Whether a tensor's name matches a pattern with the shell's `*`, `?` and `[…]`. A pattern that matches a
/// module matches every tensor in it: "layer1" matches "layer1.0.weight", but not "layer10.weight".
bool matches_pattern(const std::string& pattern, const std::string& name);
bool matches_any_pattern(std::span<const std::string> patterns, const std::string& name);

/// Throws InputError if any of `patterns`, the value of the config key `key`, matches none of `names`.
void check_patterns(std::string_view key, std::span<const std::string> patterns,
                    std::span<const std::string> names);

}  // namespace dtrain
