#pragma once

#include <span>
#include <vector>

// Compiles a function both with and without AVX2, and picks one at load time. AVX2 has no fused multiply-add,
// so both give the same bits. Under ThreadSanitizer the macro is empty, since picking that early crashes it.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define DTRAIN_AVX2_CLONE __attribute__((target_clones("avx2", "default")))
#else
#define DTRAIN_AVX2_CLONE
#endif

namespace dtrain::audio {

/// A SIMD vector with one number from each of four signals, which are processed side by side.
using Double4 = double __attribute__((vector_size(32)));

/// One complex number for each of four signals, or two consecutive real samples of each.
struct alignas(32) Complex4 {
  Double4 first{};
  Double4 second{};
};

/// Computes the FFT of four real signals at once.
class RealFft {
 public:
  /// `size` is the length of each signal: a power of two, and at least 4.
  explicit RealFft(size_t size);

  /// Writes the power of frequency bin k to `power[k].first`. Each span has size / 2 elements.
  void power_spectrum(std::span<const Complex4> signal, std::span<Complex4> work,
                      std::span<Complex4> power) const;

 private:
  /// The twiddle factors: the cosine and sine of -2πk/size.
  std::vector<double> cosines_;
  std::vector<double> sines_;
  std::vector<size_t> reversed_;
};

}  // namespace dtrain::audio
