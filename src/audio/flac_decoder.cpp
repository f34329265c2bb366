#include <FLAC/stream_decoder.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "dtrain/audio/decoder.hpp"

namespace dtrain::audio {
namespace {

class FlacDecoder final : public Decoder {
 public:
  bool open(const fs::path& path) {
    if (!stream_) throw std::bad_alloc();
    // The path is made absolute, because libFLAC takes "-" for standard input.
    const auto status = FLAC__stream_decoder_init_file(stream_.get(), fs::absolute(path).c_str(), on_block,
                                                       on_header, on_damage, this);
    return status == FLAC__STREAM_DECODER_INIT_STATUS_OK &&
           FLAC__stream_decoder_process_until_end_of_metadata(stream_.get()) != 0 && header_.channels > 0;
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
  static FLAC__StreamDecoderWriteStatus on_block(const FLAC__StreamDecoder* /*stream*/,
                                                 const FLAC__Frame* block, const FLAC__int32* const* channels,
                                                 void* user) {
    FlacDecoder& self = *static_cast<FlacDecoder*>(user);
    const FLAC__FrameHeader& form = block->header;
    if (std::cmp_not_equal(form.channels, self.header_.channels) ||
        std::cmp_not_equal(form.sample_rate, self.header_.sample_rate)) {
      return FLAC__STREAM_DECODER_WRITE_STATUS_ABORT;
    }
    const float scale = std::ldexp(2.0F, -static_cast<int>(form.bits_per_sample));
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

  /// By default, libFLAC passes only the STREAMINFO block to this callback.
  static void on_header(const FLAC__StreamDecoder* /*stream*/, const FLAC__StreamMetadata* metadata,
                        void* user) {
    Header& header = static_cast<FlacDecoder*>(user)->header_;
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

}  // namespace dtrain::audio
