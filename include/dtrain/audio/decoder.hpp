#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "dtrain/io/files.hpp"

namespace dtrain::audio {

/// The interface to one audio decoding library. A frame here is one sample of each channel.
class Decoder {
 public:
  struct Header {
    int64_t sample_rate = 0;
    int64_t channels = 0;
    /// The number of frames, if the format states it exactly.
    std::optional<int64_t> frames;
    /// False for lossy formats, in which a seek lands only near the requested frame.
    bool seeks_exactly = false;
    /// Whether the samples are stored as integers of 32 bits.
    bool is_int32 = false;
  };

  virtual ~Decoder() = default;

  [[nodiscard]] virtual Header header() const = 0;
  /// Reads interleaved samples in [-1, 1]. Returns the frame count: 0 at the end, or nothing on damage.
  virtual std::optional<int64_t> read(std::span<float> out) = 0;
  /// Moves to a frame, and returns whether that succeeded.
  virtual bool seek(int64_t frame) = 0;
};

/// How the tag begins that says by what stored audio was divided, and the most that it may say.
constexpr std::string_view kScaleTag = "SCALE=";
constexpr int64_t kMaxStoredScale = 1 << 20;

// The functions below return null if the data is in another format, or has a damaged header.

/// FLAC has its own decoder, because libsndfile reads FLAC only with 8, 16 or 24 bits.
std::unique_ptr<Decoder> open_flac(const fs::path& path);
/// Opens what `compress` returned, and applies its tag SCALE. The bytes must outlive the decoder.
std::unique_ptr<Decoder> open_stored_flac(std::span<const std::byte> bytes);
/// MP3 has its own too, because libsndfile stops at an estimate of the length, or at the end of the first of
/// joined files.
std::unique_ptr<Decoder> open_mp3(const fs::path& path);
std::unique_ptr<Decoder> open_mp3_bytes(std::string_view bytes);
/// `head` is the file's first bytes. Throws InputError for a file that libsndfile would silently misread.
std::unique_ptr<Decoder> open_with_sndfile(const fs::path& path, std::string_view head);
/// Opens audio that came through a pipe, so that the length in its header may be wrong.
std::unique_ptr<Decoder> open_bytes_with_sndfile(std::string bytes);

}  // namespace dtrain::audio
