#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/shards/shard_writer.hpp"
#include "warning_counts.hpp"

namespace dtrain::convert {

/// A source file whose bytes are a sample's input. Only its path is staged, so it is copied just once.
struct LinkedFile {
  fs::path path;
  int64_t bytes = 0;
  uint32_t checksum = 0;
};

/// A sample that an importer has made, and that is not yet in a shard.
struct PendingSample {
  std::string_view name;
  /// The bytes of each field, in the order of the fields' names.
  shards::SampleParts values;
  std::string_view target_text;
  /// If set, this file holds the field `input`, whose entry in `values` is left empty.
  std::optional<LinkedFile> input_file;
  /// The sample's class or length. Every shard gets an equal share of each stratum.
  int64_t stratum = 0;
  bool held_out = false;
  /// A hash of the sample's content. It is needed only if the validation set is chosen class by class.
  uint64_t content_hash = 0;
};

/// Returns the length of a sample's SampleParts: one for each field, then its name and target text.
inline size_t part_count(const shards::FieldLayouts& fields) { return fields.size() + 2; }
inline size_t input_part(const shards::FieldLayouts& fields) {
  return std::distance(fields.begin(), fields.find("input"));
}

/// One sample's entry in a PartFile's index. In the file, the sizes of the sample's SampleParts follow it.
struct PartFileEntry {
  /// The offset in the file at which the sample's bytes end.
  int64_t end = 0;
  int64_t stratum = 0;
  uint64_t content_hash = 0;
  int32_t held_out = 0;
  int32_t linked = 0;
};

/// Writes one job's samples to a temporary file. The file holds their bytes, their index entries, warnings in
/// JSON, the offsets of the entries and warnings, and a checksum. It is short-lived, so it is not synced.
class PartFile {
 public:
  PartFile(const fs::path& path, const shards::FieldLayouts& fields);

  /// Whether the file exists and matches its checksum. A crash can leave it damaged.
  static bool is_intact(const fs::path& path);

  void add(const PendingSample& sample);
  /// Runs the work for one sample, and records the sample as bad if the work throws InputError.
  void try_sample(const std::function<void()>& work);
  [[nodiscard]] WarningCounts& warnings() { return warnings_; }

  [[nodiscard]] const std::vector<std::string>& bad_samples() const { return bad_samples_; }
  void commit();

 private:
  void append(std::span<const std::byte> bytes);
  void write(std::span<const std::byte> bytes);

  fs::path path_;
  size_t input_;
  io::AtomicFile atomic_;
  io::File file_;
  std::string buffer_;
  int64_t size_ = 0;
  uint32_t checksum_ = 0;
  std::vector<std::byte> entries_;
  WarningCounts warnings_;
  std::vector<std::string> bad_samples_;
};

/// The index, warnings and bad samples that follow the samples' bytes in a PartFile.
struct PartFileIndex {
  std::vector<PartFileEntry> entries;
  /// The sizes of each sample's SampleParts, one sample after another.
  std::vector<uint32_t> sizes;
  Json warnings;
  std::vector<std::string> bad_samples;

  static PartFileIndex read(const fs::path& path, size_t parts);
};

/// Reads a LinkedFile from the `link` that a PartFile stores for it. Throws InputError if it has changed.
std::vector<std::byte> read_linked_file(std::span<const std::byte> link, int64_t bytes);

}  // namespace dtrain::convert
