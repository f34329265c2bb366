#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// Changes to one channel of audio, for augmentation and for the transforms that manifests list.
namespace dtrain::audio {

/// Plays the audio `speed` times as fast, which changes tempo and pitch together.
std::vector<float> change_speed(std::span<const float> samples, int64_t sample_rate, double speed);
/// The number of samples that `change_speed` returns.
int64_t samples_at_speed(int64_t samples, int64_t sample_rate, double speed);

/// Plays the audio `tempo` times as fast at the same pitch, by waveform similarity overlap-add (Verhelst and
/// Roelands 1993).
std::vector<float> change_tempo(std::span<const float> samples, double sample_rate, double tempo);

/// The mean of the squared samples, or 0 if there are none.
double mean_power(std::span<const float> samples);
/// The factor that puts noise `snr` decibels below a signal. Both powers must be above 0.
double gain_for_snr(double signal_power, double noise_power, double snr);
/// Adds `gain` times `added` to the start of `mix`, which must be at least as long.
void add_scaled(std::span<float> mix, std::span<const float> added, double gain);

}  // namespace dtrain::audio
