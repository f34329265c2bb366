#pragma once

#include <vector>

#include "dtrain/shards/shard_writer.hpp"

namespace dtrain::shards {

/// Writes a shard with the single field `input`. Its samples are named "name N", counting from `first`.
template <class Values>
Manifest::Entry write_inputs(const fs::path& path, const FieldLayout& layout, std::span<const Values> samples,
                             size_t first = 0) {
  std::vector<std::string> names;
  std::vector<int64_t> bytes(3);
  for (const Values& sample : samples) {
    bytes[0] += std::ssize(bytes_of_elements(sample));
    bytes[1] += std::ssize(names.emplace_back("name " + std::to_string(first + names.size())));
  }
  ShardWriter writer(path, {{"input", layout}}, std::ssize(samples), bytes);
  for (size_t i = 0; i < samples.size(); ++i) {
    writer.add({bytes_of_elements(samples[i]), bytes_of_elements(names[i]), {}});
  }
  return writer.commit();
}

}  // namespace dtrain::shards
