#pragma once

#include <span>
#include <vector>

// Compiles a function once more for AVX2, and picks at the start. That has no fused operation, so every
// processor gives the same bits. Under the thread sanitizer, the choice would come before its start, and
// crash.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define DTRAIN_WIDE_IF_POSSIBLE __attribute__((target_clones("avx2", "default")))
#else
#define DTRAIN_WIDE_IF_POSSIBLE
#endif

namespace dtrain {

/// One number of each of four signals, which take the same steps side by side.
using Four = double __attribute__((vector_size(32)));

/// A complex number of each; or two samples that follow each other.
struct alignas(32) FourPairs {
  Four first{};
  Four second{};
};

/// The spectra of four real signals at once.
class Fourier {
 public:
  /// A power of two, from 4.
  explicit Fourier(size_t size);

  /// Each span has half the size. The power of each frequency below half the rate goes to `power[k].first`.
  void power_of(std::span<const FourPairs> signal, std::span<FourPairs> work,
                std::span<FourPairs> power) const;

 private:
  /// Of -2πk/size.
  std::vector<double> cosines_;
  std::vector<double> sines_;
  std::vector<size_t> reversed_;
};

}  // namespace dtrain
