#pragma once

#include "dtrain/config/settings.hpp"
#include "dtrain/tasks/configured_task.hpp"

/// The JSON that describes an exported model: `dtrain export` writes it, and model.init reads it.
namespace dtrain::run {

constexpr std::string_view kExportFormat = "dtrain-export";
/// The entry of a safetensors file's metadata that holds the description, so that it travels with the
/// weights.
constexpr const char* kExportMetadataKey = "dtrain";

/// Describes the model, its data and the settings that its answers depend on.
Json describe_export(const tasks::ConfiguredTask& configured, const DataSpec& data, const Task& task);

/// Returns the description in a safetensors file, or else in the JSON file beside it, or else null.
Json read_export_description(const fs::path& weights);

/// Returns the config keys that a description records.
config::Settings settings_of_export(const Json& description, const DataSpec& data, const fs::path& weights);

}  // namespace dtrain::run
