#include <soxr.h>

#include <cmath>
#include <memory>
#include <mutex>

#include "dtrain/audio/features.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::audio {
namespace {

using Resampler = std::unique_ptr<soxr, decltype(&soxr_delete)>;

void check(soxr_error_t error) {
  if (error != nullptr) throw Error("the resampler failed: {}.", error);
}

Resampler make_resampler(double from_rate, double to_rate) {
  // soxr sets up tables that all its resamplers share, with no lock unless it was built with OpenMP.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  soxr_error_t error = nullptr;
  Resampler resampler(soxr_create(from_rate, to_rate, 1, &error, nullptr, nullptr, nullptr), soxr_delete);
  check(error);
  return resampler;
}

}  // namespace

std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate) {
  if (from_rate == to_rate || samples.empty()) return {samples.begin(), samples.end()};
  std::vector<float> result(std::llround(static_cast<double>(samples.size()) * to_rate / from_rate));
  if (result.empty()) return result;
  const Resampler resampler = make_resampler(from_rate, to_rate);
  size_t made = 0;
  check(soxr_process(resampler.get(), samples.data(), samples.size(), nullptr, result.data(), result.size(),
                     &made));
  // Passing no input flushes the samples that the filter still holds.
  check(
      soxr_process(resampler.get(), nullptr, 0, nullptr, result.data() + made, result.size() - made, &made));
  return result;
}

}  // namespace dtrain::audio
