// Nothing here may use an inline function or a function template from the standard library: the linker keeps
// one copy of each, and might keep this one, with instructions that a CPU lacks.
#include <immintrin.h>

#include "resize_kernel.hpp"

// NOLINTBEGIN(portability-simd-intrinsics): resize_portable is the portable form.
namespace dtrain::images {
namespace {

using Job = ResizeJob;

constexpr int64_t kLanes = 16;

__m128i half(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
__m256i whole(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
__m256i widened(const uint8_t* from) { return _mm256_cvtepu8_epi16(half(from)); }

/// Calls `work` for each block of a row. The last block overlaps the one before, so it stays within the row.
template <class Work>
void in_blocks(int64_t count, const Work& work) {
  for (int64_t i = 0; i < count - kLanes; i += kLanes) work(i);
  work(count - kLanes);
}

/// Both filter passes have an unrolled version for 1 to 3 pairs of taps. kPairs = 0 handles any number.
template <int kPairs = 3>
void filter_vertically(const Job job, int64_t y) {
  if constexpr (kPairs > 0) {
    if (job.vertical.pairs != kPairs) return filter_vertically<kPairs - 1>(job, y);
  }
  constexpr int kDropped = Job::kWeightBits - Job::kLevelBits;
  const int64_t pairs = kPairs > 0 ? kPairs : job.vertical.pairs;
  const int16_t* weights =
      job.vertical.weights + (((y / Job::kGroup * pairs * Job::kGroup) + (y % Job::kGroup)) * 2);
  const int64_t first = job.vertical.starts[y];
  // A tap past the last row has a weight of 0, so any valid row may be read for it.
  const auto row = [&](int64_t tap) {
    return job.in + ((first + tap < job.height ? first + tap : first) * job.stride);
  };
  in_blocks(3 * job.width, [&](int64_t i) {
    __m256i low = _mm256_set1_epi32(1 << (kDropped - 1));
    __m256i high = low;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const __m256i both = _mm256_broadcastd_epi32(_mm_loadu_si32(weights + (pair * Job::kGroup * 2)));
      const __m256i upper = widened(row(2 * pair) + i);
      const __m256i lower = widened(row((2 * pair) + 1) + i);
      low = _mm256_add_epi32(low, _mm256_madd_epi16(_mm256_unpacklo_epi16(upper, lower), both));
      high = _mm256_add_epi32(high, _mm256_madd_epi16(_mm256_unpackhi_epi16(upper, lower), both));
    }
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(job.wide + i),
        _mm256_packs_epi32(_mm256_srai_epi32(low, kDropped), _mm256_srai_epi32(high, kDropped)));
  });
}

/// Computes output pixels kPixel and kPixel + 4 of a group. Each is three channels and a zero.
template <int kPixel>
__m256i two_pixels(const int16_t* wide, const int64_t* starts, const int16_t* weights, int64_t pairs) {
  constexpr int kDropped = Job::kWeightBits + Job::kLevelBits;
  const __m256i by_channel =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, -1, -1, -1, -1));
  __m256i sum = _mm256_set1_epi32(1 << (kDropped - 1));
  for (int64_t pair = 0; pair < pairs; ++pair, wide += 6, weights += Job::kGroup * 2) {
    const __m256i levels =
        _mm256_set_m128i(half(wide + (3 * starts[kPixel + 4])), half(wide + (3 * starts[kPixel])));
    const __m256i both = _mm256_shuffle_epi32(whole(weights), kPixel * 0x55);
    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(levels, by_channel), both));
  }
  return _mm256_srai_epi32(sum, kDropped);
}

template <int kPairs = 3>
void filter_horizontally(const Job::Axis axis, const int16_t* wide, uint8_t* narrow) {
  if constexpr (kPairs > 0) {
    if (axis.pairs != kPairs) return filter_horizontally<kPairs - 1>(axis, wide, narrow);
  }
  const int64_t pairs = kPairs > 0 ? kPairs : axis.pairs;
  const __m256i without_zeros =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  for (int64_t x = 0; x < axis.count; x += Job::kGroup) {
    const int64_t* starts = axis.starts + x;
    const int16_t* weights = axis.weights + (x * pairs * 2);
    const __m256i first = _mm256_packs_epi32(two_pixels<0>(wide, starts, weights, pairs),
                                             two_pixels<1>(wide, starts, weights, pairs));
    const __m256i second = _mm256_packs_epi32(two_pixels<2>(wide, starts, weights, pairs),
                                              two_pixels<3>(wide, starts, weights, pairs));
    const __m256i bytes = _mm256_shuffle_epi8(_mm256_packus_epi16(first, second), without_zeros);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(narrow + (3 * x)), _mm256_castsi256_si128(bytes));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(narrow + (3 * x) + 12), _mm256_extracti128_si256(bytes, 1));
  }
}

void jitter_row(const uint8_t* levels, const int16_t* weights, int64_t count, uint8_t* out) {
  in_blocks(count, [=](int64_t i) {
    __m256i eighths = _mm256_set1_epi16(Job::kColorRounding);
    for (int64_t n = 0; n <= 2 * Job::kReach; ++n) {
      const __m256i level = _mm256_slli_epi16(widened(levels + i + n - Job::kReach), Job::kLevelBits);
      eighths = _mm256_add_epi16(
          eighths, _mm256_mulhi_epi16(level, whole(weights + (n * (count + Job::kPadding)) + i)));
    }
    const __m256i words = _mm256_srai_epi16(eighths, 3);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i),
                     _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  });
}

}  // namespace

void resize_avx2(const ResizeJob& job) {
  const int64_t count = 3 * job.horizontal.count;
  if (3 * job.width < kLanes || count < kLanes) return resize_portable(job);
  for (int64_t y = 0; y < job.vertical.count; ++y) {
    filter_vertically(job, y);
    filter_horizontally(job.horizontal, job.wide, job.narrow);
    uint8_t* out = job.out + (y * job.out_stride);
    if (job.color_weights != nullptr) {
      jitter_row(job.narrow, job.color_weights, count, out);
    } else {
      __builtin_memcpy(out, job.narrow, count);
    }
  }
}

}  // namespace dtrain::images
// NOLINTEND(portability-simd-intrinsics)
