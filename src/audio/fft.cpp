// A real FFT through a complex FFT of half the length: even samples are the real part and odd samples the
// imaginary part, and their two spectra are separated afterwards.
#include "dtrain/audio/fft.hpp"

#include <bit>
#include <cmath>
#include <numbers>

namespace dtrain::audio {
namespace {

[[gnu::always_inline]] inline Complex4 operator+(const Complex4& a, const Complex4& b) {
  return {.first = a.first + b.first, .second = a.second + b.second};
}

[[gnu::always_inline]] inline Complex4 operator-(const Complex4& a, const Complex4& b) {
  return {.first = a.first - b.first, .second = a.second - b.second};
}

[[gnu::always_inline]] inline Complex4 rotated(const Complex4& a, double cosine, double sine) {
  return {.first = (a.first * cosine) - (a.second * sine), .second = (a.first * sine) + (a.second * cosine)};
}

/// Copies member by member, because the compiler then uses whole vector registers.
[[gnu::always_inline]] inline void store(Complex4& place, const Complex4& value) {
  place.first = value.first;
  place.second = value.second;
}

DTRAIN_AVX2_CLONE void transform(std::span<const Complex4> signal, std::span<const size_t> reversed,
                                 const double* cosines, const double* sines, std::span<Complex4> work) {
  const size_t half = work.size();
  for (size_t k = 0; k < half; ++k) store(work[k], signal[reversed[k]]);
  const bool has_odd_stage = std::countr_zero(half) % 2 == 1;
  for (size_t a = 0; has_odd_stage && a < half; a += 2) {
    const Complex4 difference = work[a] - work[a + 1];
    store(work[a], work[a] + work[a + 1]);
    store(work[a + 1], difference);
  }
  // Each pass does two radix-2 stages of the FFT at once.
  for (size_t gap = has_odd_stage ? 2 : 1; gap < half; gap *= 4) {
    for (size_t k = 0; k < gap; ++k) {
      const size_t late = k * (half / (2 * gap));
      const size_t early = 2 * late;
      for (size_t a = k; a < half; a += 4 * gap) {
        const Complex4 second = rotated(work[a + gap], cosines[early], sines[early]);
        const Complex4 fourth = rotated(work[a + (3 * gap)], cosines[early], sines[early]);
        const Complex4 sum = work[a] + second;
        const Complex4 difference = work[a] - second;
        const Complex4 other_sum = rotated(work[a + (2 * gap)] + fourth, cosines[late], sines[late]);
        const Complex4 other_difference = rotated(work[a + (2 * gap)] - fourth, sines[late], -cosines[late]);
        store(work[a], sum + other_sum);
        store(work[a + gap], difference + other_difference);
        store(work[a + (2 * gap)], sum - other_sum);
        store(work[a + (3 * gap)], difference - other_difference);
      }
    }
  }
}

DTRAIN_AVX2_CLONE void separate_and_square(std::span<const Complex4> work, const double* cosines,
                                           const double* sines, std::span<Complex4> power) {
  for (size_t k = 0; k < work.size(); ++k) {
    const Complex4& own = work[k];
    const Complex4& mirror = work[k == 0 ? 0 : work.size() - k];
    const Complex4 even{.first = own.first + mirror.first, .second = own.second - mirror.second};
    const Complex4 odd{.first = own.second + mirror.second, .second = mirror.first - own.first};
    const Complex4 twice = even + rotated(odd, cosines[k], sines[k]);
    power[k].first = ((twice.first * twice.first) + (twice.second * twice.second)) / 4;
  }
}

}  // namespace

RealFft::RealFft(size_t size) : reversed_(size / 2) {
  for (size_t k = 0; k < size / 2; ++k) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(size);
    cosines_.push_back(std::cos(angle));
    sines_.push_back(std::sin(angle));
    reversed_[k] = (reversed_[k / 2] / 2) + (k % 2 * size / 4);
  }
}

void RealFft::power_spectrum(std::span<const Complex4> signal, std::span<Complex4> work,
                             std::span<Complex4> power) const {
  transform(signal, reversed_, cosines_.data(), sines_.data(), work);
  separate_and_square(work, cosines_.data(), sines_.data(), power);
}

}  // namespace dtrain::audio
