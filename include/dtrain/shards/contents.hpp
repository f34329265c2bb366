#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dtrain/h5/file.hpp"

namespace dtrain {

/// The version of the format, if the shard tool wrote the file.
std::optional<int64_t> shard_version(const h5::Reader& reader);
/// Whether it is a group with `values` and `offsets`.
bool is_ragged_field(const h5::Reader& reader, const std::string& name);

/// What one file holds, but for the shard tool's own names, wordings and checksums.
class Contents {
 public:
  struct Entry {
    /// Its path, without the first slash.
    std::string name;
    bool ragged = false;
    /// The dataset; of a ragged field, its values.
    h5::Item values;
    /// Nothing if it cannot be a field.
    std::optional<int64_t> samples;
  };

  explicit Contents(const h5::Reader& reader);

  /// In name order, as are the lists below.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// Those that can be fields, whatever their count of samples.
  [[nodiscard]] std::vector<std::string> fields() const;
  [[nodiscard]] std::vector<std::string> fields_with(int64_t samples) const;
  /// The file's count of samples: that of `input`, or else the commonest. Several if they tie, the largest
  /// first; none if there is no field.
  [[nodiscard]] std::vector<int64_t> likeliest_counts() const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace dtrain
