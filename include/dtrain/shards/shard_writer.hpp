#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "dtrain/core/bytes.hpp"
#include "dtrain/h5/file.hpp"
#include "dtrain/shards/field.hpp"
#include "dtrain/shards/manifest.hpp"

namespace dtrain::shards {

using FieldLayouts = std::map<std::string, FieldLayout>;

/// The bytes of one sample: its fields sorted by name, then its name, then its target's original text. That
/// text is the reference for scoring, and is empty unless the target's tokens decode to something else.
using SampleParts = std::vector<std::span<const std::byte>>;

/// Writes one shard sample by sample. Only the samples' checksums and small write buffers stay in memory.
class ShardWriter {
 public:
  /// `bytes[i]` is the total size of element i of SampleParts, over all the samples that will be added. A
  /// field of bytes whose `metadata` has feature settings keeps audio, as `audio::compress` returns it.
  ShardWriter(const fs::path& path, const FieldLayouts& fields, int64_t samples,
              std::span<const int64_t> bytes, const std::map<std::string, FieldMetadata>& metadata = {});

  void add(const SampleParts& parts);
  /// Finishes the file. Throws if the added samples do not have the sizes given to the constructor.
  Manifest::Entry commit();

 private:
  /// Buffered, sequential writing of one HDF5 dataset.
  struct Stream {
    /// The byte range of the file that has yet to be written.
    Range range;
    std::vector<std::byte> buffer;
  };

  struct Part {
    FieldLayout layout;
    Stream values;
    Stream offsets;
    /// For a field that keeps audio, each sample's number of audio samples.
    std::optional<Stream> audio_samples;
    int64_t rows = 0;
    Range checksum_range;
    std::vector<uint32_t> checksums;
  };

  Part& add_part(const std::string& name, const FieldLayout& layout, int64_t bytes);
  void append(Stream& stream, std::span<const std::byte> bytes);
  void flush(Stream& stream);

  h5::Writer writer_;
  Manifest::Entry entry_;
  size_t fields_;
  std::vector<Part> parts_;
};

}  // namespace dtrain::shards
