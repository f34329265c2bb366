#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/h5/file.hpp"
#include "dtrain/shards/field.hpp"

namespace dtrain::shards {

struct AudioField;

/// One HDF5 file of samples, open for reading from any number of threads. Only its offsets and checksums are
/// loaded up front. A `field` argument is an index into the list of names given to the constructor.
/// A field that keeps audio has the layout, the lengths and the values of that audio's features.
class Shard {
 public:
  /// The size limit for one field of one sample.
  static constexpr int64_t kMaxValueBytes = int64_t{1} << 32;

  Shard(const fs::path& path, const std::vector<std::string>& fields);
  /// The paths of all fields in a file, without the leading slash, sorted by name.
  static std::vector<std::string> fields_in(const fs::path& path);
  /// The fields that have one entry per sample. The number of samples is taken from `input`, or else from
  /// what most fields have. Throws InputError if the file has no field, or if several numbers tie.
  static std::vector<std::string> sample_fields(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return reader_.path(); }
  [[nodiscard]] int64_t size() const { return size_; }
  /// Whether dtrain-shard wrote this file, in which case a manifest must list it.
  [[nodiscard]] bool is_from_shard_tool() const { return versioned_; }
  [[nodiscard]] size_t field_count() const { return fields_.size(); }
  [[nodiscard]] const FieldLayout& layout(size_t field) const;
  /// Returns null unless the field keeps audio.
  [[nodiscard]] const AudioField* audio(size_t field) const { return fields_.at(field).audio.get(); }
  /// Decodes the audio that a field keeps, or only a range of its audio samples.
  [[nodiscard]] std::vector<float> read_audio(size_t field, int64_t sample,
                                              std::optional<Range> part = std::nullopt) const;
  /// The memory that this shard takes while open: its offsets, checksums and chunk caches.
  [[nodiscard]] int64_t index_bytes() const;
  /// A field's total size in bytes, and how many of those must be decompressed to read any one sample.
  [[nodiscard]] int64_t value_bytes(size_t field) const;
  [[nodiscard]] int64_t compressed_chunk_bytes(size_t field) const;
  /// The checksum of each sample of a field. Empty if dtrain-shard did not write the file.
  [[nodiscard]] std::span<const uint32_t> checksums(size_t field) const {
    return fields_.at(field).checksums;
  }

  /// A CRC-32 over the sample checksums of all open fields in order, to compare with the manifest's.
  [[nodiscard]] uint32_t combined_checksum() const;

  /// A sample's extent along its first axis.
  [[nodiscard]] int64_t length(size_t field, int64_t sample) const;
  /// Throws InputError if the sample does not match its checksum, or has missing data.
  [[nodiscard]] Value read(size_t field, int64_t sample) const;
  /// Works as `read`, but gives NaN for missing real numbers, which a user's own model may know how to use.
  [[nodiscard]] Value read_with_nan(size_t field, int64_t sample) const;
  /// Reads a field that was not given to the constructor. Returns nullopt if the file has none of that name.
  [[nodiscard]] std::optional<Value> read_other(const std::string& name, int64_t sample) const;
  void check_checksum(size_t field, int64_t sample, const Value& value) const;
  /// The type in which a field is stored, which is not that of its values if it is packed.
  [[nodiscard]] ElementType stored_element(size_t field) const {
    return fields_.at(field).values.stored_element();
  }
  /// What stands for missing data in a field's values, if its attributes say that any may be missing.
  [[nodiscard]] const std::optional<h5::MissingValues>& missing(size_t field) const {
    return fields_.at(field).values.missing();
  }
  /// Throws InputError if a user's own file has samples that were never written. It can take a while, so call
  /// it once for each file.
  void check_written() const;
  /// The part of that check which HDF5's own records decide. The rest takes the first field for the input.
  void check_chunks_written() const;
  /// Reads consecutive samples into one buffer, with a single read and without verifying their checksums.
  [[nodiscard]] Value read_range(size_t field, Range samples) const;

  /// The name that dtrain-shard gave a sample, or "" if it has none.
  [[nodiscard]] std::string name(int64_t sample) const;
  /// The original text of a sample's target (stored as `wording`), or "" if its tokens decode to just that.
  [[nodiscard]] std::string target_text(int64_t sample) const;
  /// Locates a sample for an error message, as in "train/shard-0003.h5: sample 17 ('cat')".
  [[nodiscard]] std::string place(int64_t sample) const;

 private:
  struct Field {
    std::string name;
    h5::Array values;
    FieldLayout layout;
    std::optional<int64_t> file_offset;
    std::vector<int64_t> offsets;
    std::vector<uint32_t> checksums;
    std::shared_ptr<const AudioField> audio;

    [[nodiscard]] int64_t size() const { return layout.ragged ? std::ssize(offsets) - 1 : values.shape()[0]; }
  };

  [[nodiscard]] Field open_field(const std::string& name) const;
  void orient_matlab_fields();
  void check_index(const Field& field) const;
  void check_no_blank_tail(const Field& field) const;
  [[nodiscard]] Value read_range(const Field& source, Range samples) const;
  [[nodiscard]] Value read_stored(const Field& source, Range samples) const;
  [[nodiscard]] std::vector<float> decode(const Field& source, int64_t sample, Range part) const;
  void check_stored(const Field& source, int64_t sample, const Value& value) const;
  [[nodiscard]] std::string text_in(const std::string& group, int64_t sample) const;

  h5::Reader reader_;
  io::File file_;
  bool versioned_ = false;
  bool has_target_texts_ = false;
  std::vector<Field> fields_;
  int64_t size_ = 0;
  mutable std::mutex others_mutex_;
  mutable std::map<std::string, std::optional<Field>> others_;
};

}  // namespace dtrain::shards
