#pragma once

#include <span>
#include <vector>

#include "dtrain/audio/fft.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::audio {

/// Computes Kaldi's log-mel features, with Kaldi's defaults but no dither. Threads may share one Filterbank.
class Filterbank {
 public:
  /// Throws InputError if a mel bin would be too narrow to hold a frequency.
  Filterbank(int64_t sample_rate, int64_t mel_bins);

  /// Returns [frames, mel bins] features of samples in [-1, 1]. An incomplete last window is dropped.
  [[nodiscard]] std::vector<float> features(std::span<const float> samples) const;

  struct MelFilter {
    size_t first = 0;
    std::vector<double> weights;
  };

 private:
  size_t shift_;
  std::vector<float> window_;
  size_t fft_size_;
  RealFft fft_;
  std::vector<MelFilter> filters_;
};

/// The number of samples in one window, and the number of frames that `Filterbank::features` makes of some.
int64_t window_samples(int64_t sample_rate);
int64_t count_frames(int64_t samples, int64_t sample_rate);

/// Resamples one channel, with no delay. If the rates are equal, the samples are returned unchanged.
std::vector<float> resample(std::span<const float> samples, double from_rate, double to_rate);

/// Returns a whole file as one channel. Throws InputError that names the file, also if it is shorter than
/// 25 ms or longer than 10 minutes.
std::vector<float> read_waveform(const fs::path& path, int64_t sample_rate);
/// Returns its features as [frames, mel bins], the same as `dtrain-shard audio` stores for it.
std::vector<float> read_features(const fs::path& path, int64_t sample_rate, int64_t mel_bins);

}  // namespace dtrain::audio
