#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "dtrain/core/files.hpp"

namespace dtrain {

/// One library's view of a recording. A frame here is a sample of each channel.
class Decoder {
 public:
  struct Header {
    int64_t rate = 0;
    int64_t channels = 0;
    /// Where it is known exactly.
    std::optional<int64_t> frames;
    /// In lossy formats a seek lands only near its mark.
    bool seeks_exactly = false;
  };

  virtual ~Decoder() = default;

  [[nodiscard]] virtual Header header() const = 0;
  /// Interleaved, from -1 to 1. Returns the frames read, 0 at the end, and nothing if it meets damage.
  virtual std::optional<int64_t> read(std::span<float> out) = 0;
  /// Whether it got there.
  virtual bool seek(int64_t frame) = 0;
};

// These give null for what is not their kind, or has a damaged header.

/// Apart from the rest, because libsndfile reads FLAC only of 8, 16 and 24 bits.
std::unique_ptr<Decoder> open_flac(const fs::path& path);
/// `head` is the file's first bytes. Throws InputError for a file that the library would misread.
std::unique_ptr<Decoder> open_with_sndfile(const fs::path& path, std::string_view head);
/// For bytes from a pipe, whose header need not have their length.
std::unique_ptr<Decoder> open_bytes_with_sndfile(std::string bytes);

}  // namespace dtrain
