#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dtrain/shards/shard_writer.hpp"
#include "warning_counts.hpp"

namespace dtrain {

/// A file that is one field of a sample as it stands. It is copied only once, into its shard.
struct LinkedFile {
  fs::path path;
  int64_t bytes = 0;
  uint32_t checksum = 0;
};

/// A sample on its way to a shard.
struct Draft {
  std::string_view name;
  /// The fields, in name order.
  SampleParts values;
  std::string_view wording;
  /// If set, it stands for the field `input`, whose value is left empty.
  std::optional<LinkedFile> input_file;
  /// What is to be spread evenly over the shards: its class or its length.
  int64_t stratum = 0;
  bool held_out = false;
  /// A digest of it, where samples are held out class by class.
  uint64_t contents = 0;
};

/// How many SampleParts a sample with these fields has, and which of them is `input`.
inline size_t part_count(const Layouts& fields) { return fields.size() + 2; }
inline size_t input_part(const Layouts& fields) {
  return std::distance(fields.begin(), fields.find("input"));
}

/// What a piece's file says of each sample. The sizes of its parts follow.
struct PieceEntry {
  /// Of its bytes in the file.
  int64_t end = 0;
  int64_t stratum = 0;
  uint64_t contents = 0;
  int32_t held_out = 0;
  int32_t linked = 0;
};

/// The samples of one job, as a file: their bytes, their entries, the notes in JSON, where the last two
/// begin, and a checksum. It is not flushed to disk, since most are gone before long.
class Piece {
 public:
  Piece(const fs::path& path, const Layouts& fields);

  /// False if it is not there, or a crash has left it damaged.
  static bool is_whole(const fs::path& path);

  void add(const Draft& draft);
  /// Runs the work for one sample. If that throws InputError, the sample is bad.
  void guard(const std::function<void()>& work);
  [[nodiscard]] Tally& tally() { return tally_; }

  [[nodiscard]] const std::vector<std::string>& bad() const { return bad_; }
  void commit();

 private:
  void put(std::span<const std::byte> bytes);
  void write(std::span<const std::byte> bytes);

  fs::path path_;
  size_t input_;
  AtomicFile atomic_;
  File file_;
  std::string waiting_;
  int64_t size_ = 0;
  uint32_t checksum_ = 0;
  std::vector<std::byte> entries_;
  Tally tally_;
  std::vector<std::string> bad_;
};

/// What follows the samples in a piece's file.
struct PieceTail {
  std::vector<PieceEntry> entries;
  /// For each entry, those of its parts.
  std::vector<uint32_t> sizes;
  Json tally;
  std::vector<std::string> bad;

  static PieceTail read(const fs::path& path, size_t parts);
};

/// The bytes of a linked file, from what a piece has in their place. Throws InputError if it has changed.
std::vector<std::byte> read_linked_file(std::span<const std::byte> link, int64_t bytes);

}  // namespace dtrain
