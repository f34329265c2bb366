#include <FLAC/stream_decoder.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "dtrain/audio/decoder.hpp"
#include "dtrain/core/bytes.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::audio {
namespace {

class FlacDecoder final : public Decoder {
 public:
  bool open(const fs::path& path) {
    if (!stream_) throw std::bad_alloc();
    // The path is made absolute, because libFLAC takes "-" for standard input.
    const auto status = FLAC__stream_decoder_init_file(stream_.get(), fs::absolute(path).c_str(), on_block,
                                                       on_header, on_damage, this);
    return read_header(status);
  }

  bool open(std::span<const std::byte> bytes) {
    if (!stream_) throw std::bad_alloc();
    bytes_ = bytes;
    FLAC__stream_decoder_set_metadata_respond(stream_.get(), FLAC__METADATA_TYPE_VORBIS_COMMENT);
    return read_header(FLAC__stream_decoder_init_stream(stream_.get(), on_read, on_seek, on_tell, on_length,
                                                        on_end, on_block, on_header, on_damage, this));
  }

  [[nodiscard]] Header header() const override { return header_; }

  std::optional<int64_t> read(std::span<float> out) override {
    while (used_ == block_.size() && !damaged_) {
      if (FLAC__stream_decoder_get_state(stream_.get()) == FLAC__STREAM_DECODER_END_OF_STREAM) return 0;
      if (FLAC__stream_decoder_process_single(stream_.get()) == 0) damaged_ = true;
    }
    if (damaged_) return std::nullopt;
    const size_t count = std::min(out.size(), block_.size() - used_);
    std::ranges::copy(std::span(block_).subspan(used_, count), out.begin());
    used_ += count;
    return static_cast<int64_t>(count) / header_.channels;
  }

  bool seek(int64_t frame) override {
    used_ = block_.size();
    const bool arrived = FLAC__stream_decoder_seek_absolute(stream_.get(), frame) != 0;
    // While seeking, libFLAC may land within a block and report damage, so only the seek's result counts.
    damaged_ = !arrived;
    return arrived;
  }

 private:
  bool read_header(FLAC__StreamDecoderInitStatus status) {
    return status == FLAC__STREAM_DECODER_INIT_STATUS_OK &&
           FLAC__stream_decoder_process_until_end_of_metadata(stream_.get()) != 0 && header_.channels > 0;
  }

  void read_scale(const FLAC__StreamMetadata_VorbisComment& tags) {
    for (const auto& tag : std::span(tags.comments, tags.num_comments)) {
      const std::string_view text = as_text(std::as_bytes(std::span(tag.entry, tag.length)));
      if (!text.starts_with(kScaleTag)) continue;
      const int64_t scale = parse_integer(text.substr(kScaleTag.size())).value_or(0);
      damaged_ |= scale < 1 || scale > kMaxStoredScale;
      scale_ = static_cast<float>(scale);
    }
  }

  // The next five callbacks let libFLAC use `bytes_` as a file.
  static FLAC__StreamDecoderReadStatus on_read(const FLAC__StreamDecoder* /*stream*/, FLAC__byte* out,
                                               size_t* count, void* user) {
    FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    *count = std::min(*count, self.bytes_.size() - self.place_);
    if (*count == 0) return FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM;
    std::memcpy(out, &self.bytes_[self.place_], *count);
    self.place_ += *count;
    return FLAC__STREAM_DECODER_READ_STATUS_CONTINUE;
  }

  static FLAC__StreamDecoderSeekStatus on_seek(const FLAC__StreamDecoder* /*stream*/, FLAC__uint64 place,
                                               void* user) {
    FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    self.place_ = std::min<size_t>(place, self.bytes_.size());
    return FLAC__STREAM_DECODER_SEEK_STATUS_OK;
  }

  static FLAC__StreamDecoderTellStatus on_tell(const FLAC__StreamDecoder* /*stream*/, FLAC__uint64* place,
                                               void* user) {
    *place = static_cast<FlacDecoder*>(user)->place_;
    return FLAC__STREAM_DECODER_TELL_STATUS_OK;
  }

  static FLAC__StreamDecoderLengthStatus on_length(const FLAC__StreamDecoder* /*stream*/,
                                                   FLAC__uint64* length, void* user) {
    *length = static_cast<FlacDecoder*>(user)->bytes_.size();
    return FLAC__STREAM_DECODER_LENGTH_STATUS_OK;
  }

  static FLAC__bool on_end(const FLAC__StreamDecoder* /*stream*/, void* user) {
    const FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    return self.place_ == self.bytes_.size() ? 1 : 0;
  }

  static FLAC__StreamDecoderWriteStatus on_block(const FLAC__StreamDecoder* /*stream*/,
                                                 const FLAC__Frame* block, const FLAC__int32* const* channels,
                                                 void* user) {
    FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    const FLAC__FrameHeader& form = block->header;
    if (std::cmp_not_equal(form.channels, self.header_.channels) ||
        std::cmp_not_equal(form.sample_rate, self.header_.sample_rate)) {
      return FLAC__STREAM_DECODER_WRITE_STATUS_ABORT;
    }
    const float scale = std::ldexp(2 * self.scale_, -static_cast<int>(form.bits_per_sample));
    const size_t frames = form.blocksize;
    const size_t width = form.channels;
    self.block_.resize(frames * width);
    self.used_ = 0;
    for (size_t c = 0; c < width; ++c) {
      const std::span<const FLAC__int32> from(channels[c], frames);
      float* const to = &self.block_[c];
      size_t i = 0;
      // Mono audio is converted in runs of a fixed length, which the compiler vectorizes.
      for (constexpr size_t kRun = 8; width == 1 && i + kRun <= frames; i += kRun) {
        for (size_t j = 0; j < kRun; ++j) to[i + j] = static_cast<float>(from[i + j]) * scale;
      }
      for (; i < frames; ++i) to[i * width] = static_cast<float>(from[i]) * scale;
    }
    return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
  }

  /// libFLAC passes the STREAMINFO block to this callback, and the tags if they were asked for.
  static void on_header(const FLAC__StreamDecoder* /*stream*/, const FLAC__StreamMetadata* metadata,
                        void* user) {
    FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    if (metadata->type != FLAC__METADATA_TYPE_STREAMINFO) {
      return self.read_scale(metadata->data.vorbis_comment);
    }
    Header& header = self.header_;
    if (header.channels > 0) return;
    const FLAC__StreamMetadata_StreamInfo& info = metadata->data.stream_info;
    header = {.sample_rate = info.sample_rate, .channels = info.channels, .seeks_exactly = true};
    if (info.total_samples > 0) header.frames = static_cast<int64_t>(info.total_samples);
  }

  static void on_damage(const FLAC__StreamDecoder* /*stream*/, FLAC__StreamDecoderErrorStatus /*status*/,
                        void* user) {
    static_cast<FlacDecoder*>(user)->damaged_ = true;
  }

  Header header_;
  std::span<const std::byte> bytes_;
  size_t place_ = 0;
  float scale_ = 1;
  std::vector<float> block_;
  size_t used_ = 0;
  bool damaged_ = false;
  std::unique_ptr<FLAC__StreamDecoder, decltype(&FLAC__stream_decoder_delete)> stream_{
      FLAC__stream_decoder_new(), FLAC__stream_decoder_delete};
};

}  // namespace

std::unique_ptr<Decoder> open_flac(const fs::path& path) {
  auto decoder = std::make_unique<FlacDecoder>();
  return decoder->open(path) ? std::move(decoder) : nullptr;
}

std::unique_ptr<Decoder> open_stored_flac(std::span<const std::byte> bytes) {
  auto decoder = std::make_unique<FlacDecoder>();
  return decoder->open(bytes) ? std::move(decoder) : nullptr;
}

}  // namespace dtrain::audio
