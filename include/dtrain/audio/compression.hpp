#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "dtrain/core/arithmetic.hpp"

/// The form in which shards keep audio: one channel of FLAC, which any FLAC decoder can play.
namespace dtrain::audio {

/// Samples that are all multiples of 2^-15 in [-1, 1) get 16 bits, and lose nothing. Others get 24 bits. If
/// they exceed full scale, they are divided by a power of two, which the tag SCALE holds.
std::vector<std::byte> compress(std::span<const float> samples, int64_t sample_rate);

/// The number of samples in what `compress` returned.
int64_t compressed_samples(std::span<const std::byte> bytes);

/// Decodes a range of the samples. Throws InputError if the bytes are damaged, or hold too few samples.
std::vector<float> decompress(std::span<const std::byte> bytes, Range samples);

}  // namespace dtrain::audio
