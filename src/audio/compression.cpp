#include "dtrain/audio/compression.hpp"

#include <FLAC/metadata.h>
#include <FLAC/stream_encoder.h>

#include <algorithm>
#include <cmath>

#include "dtrain/audio/decoder.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::audio {
namespace {

using FlacTags = std::unique_ptr<FLAC__StreamMetadata, decltype(&FLAC__metadata_object_delete)>;

bool fits_16_bits(float sample) {
  const float count = sample * 0x1p15F;
  return sample >= -1 && sample < 1 && count == static_cast<float>(static_cast<int32_t>(count));
}

FlacTags tags_for(int64_t scale) {
  FlacTags tags(FLAC__metadata_object_new(FLAC__METADATA_TYPE_VORBIS_COMMENT), FLAC__metadata_object_delete);
  if (!tags) throw std::bad_alloc();
  if (scale == 1) return tags;
  const std::string text = fmt::format("{}{}", kScaleTag, scale);
  std::vector<FLAC__byte> letters(text.begin(), text.end());
  const FLAC__StreamMetadata_VorbisComment_Entry entry{.length = static_cast<uint32_t>(letters.size()),
                                                       .entry = letters.data()};
  if (FLAC__metadata_object_vorbiscomment_append_comment(tags.get(), entry, /*copy=*/1) == 0) {
    throw std::bad_alloc();
  }
  return tags;
}

FLAC__StreamEncoderWriteStatus append_encoded(const FLAC__StreamEncoder* /*encoder*/, const FLAC__byte* bytes,
                                              size_t count, uint32_t /*samples*/, uint32_t /*frame*/,
                                              void* user) {
  auto& all = *static_cast<std::vector<std::byte>*>(user);
  const std::span<const std::byte> more = std::as_bytes(std::span(bytes, count));
  all.insert(all.end(), more.begin(), more.end());
  return FLAC__STREAM_ENCODER_WRITE_STATUS_OK;
}

std::unique_ptr<Decoder> open_compressed(std::span<const std::byte> bytes) {
  std::unique_ptr<Decoder> decoder = open_stored_flac(bytes);
  if (decoder && decoder->header().channels == 1) return decoder;
  throw InputError("its audio is not one channel of FLAC");
}

}  // namespace

std::vector<std::byte> compress(std::span<const float> samples, int64_t sample_rate) {
  const int bits = std::ranges::all_of(samples, fits_16_bits) ? 16 : 24;
  float peak = 0;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  int64_t scale = 1;
  while (peak > static_cast<float>(scale) && scale < kMaxStoredScale) scale *= 2;
  const float full = std::ldexp(1.0F, bits - 1);
  std::vector<FLAC__int32> counts(samples.size());
  std::ranges::transform(samples, counts.begin(), [&](float sample) {
    return std::lrint(std::clamp(sample / static_cast<float>(scale) * full, -full, full - 1));
  });

  std::vector<std::byte> bytes;
  const FlacTags tags = tags_for(scale);
  FLAC__StreamMetadata* blocks = tags.get();
  const std::unique_ptr<FLAC__StreamEncoder, decltype(&FLAC__stream_encoder_delete)> encoder(
      FLAC__stream_encoder_new(), FLAC__stream_encoder_delete);
  if (!encoder) throw std::bad_alloc();
  FLAC__stream_encoder_set_channels(encoder.get(), 1);
  FLAC__stream_encoder_set_bits_per_sample(encoder.get(), bits);
  FLAC__stream_encoder_set_sample_rate(encoder.get(), sample_rate);
  // Fixed predictors make speech 4% larger than fitted ones do, but every epoch decodes it a fifth sooner.
  FLAC__stream_encoder_set_max_lpc_order(encoder.get(), 0);
  // FLAC's streamable subset lacks some sample rates.
  FLAC__stream_encoder_set_streamable_subset(encoder.get(), 0);
  FLAC__stream_encoder_set_total_samples_estimate(encoder.get(), counts.size());
  FLAC__stream_encoder_set_metadata(encoder.get(), &blocks, 1);
  if (FLAC__stream_encoder_init_stream(encoder.get(), append_encoded, nullptr, nullptr, nullptr, &bytes) !=
          FLAC__STREAM_ENCODER_INIT_STATUS_OK ||
      FLAC__stream_encoder_process_interleaved(encoder.get(), counts.data(), counts.size()) == 0 ||
      FLAC__stream_encoder_finish(encoder.get()) == 0) {
    throw Error("the FLAC encoder failed: {}.",
                FLAC__stream_encoder_get_resolved_state_string(encoder.get()));
  }
  return bytes;
}

int64_t compressed_samples(std::span<const std::byte> bytes) {
  return open_compressed(bytes)->header().frames.value_or(0);
}

std::vector<float> decompress(std::span<const std::byte> bytes, Range samples) {
  const std::unique_ptr<Decoder> decoder = open_compressed(bytes);
  if (samples.end > decoder->header().frames.value_or(0)) throw InputError("its audio is cut short");
  std::vector<float> decoded(samples.size());
  bool is_intact = decoded.empty() || samples.begin == 0 || decoder->seek(samples.begin);
  for (std::span<float> rest = decoded; is_intact && !rest.empty();) {
    const int64_t got = decoder->read(rest).value_or(0);
    is_intact = got > 0;
    rest = rest.subspan(got);
  }
  if (!is_intact) throw InputError("its audio cannot be decoded");
  return decoded;
}

}  // namespace dtrain::audio
