#include "dtrain/audio/reader.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <numeric>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::audio {
namespace {

constexpr size_t kHeadBytes = 1024;
constexpr int64_t kLowestRate = 100;
constexpr int64_t kHighestRate = 1'000'000;
constexpr int64_t kMaxValues = int64_t{1} << 28;
constexpr int64_t kValuesPerBlock = int64_t{1} << 13;
/// The limit on a sample's size. It admits floats scaled like 16-bit integers, yet keeps the spectrum finite.
constexpr float kMaxAmplitude = 1e6F;

/// Returns a regular file's first bytes, or "" if the file cannot be read.
std::string head_of(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  std::ifstream file(path, std::ios::binary);
  std::string head(kHeadBytes, '\0');
  file.read(head.data(), kHeadBytes);
  head.resize(file.gcount());
  return head;
}

}  // namespace

bool is_audio_file(const fs::path& path) {
  // Trust a signature if there is one, so that a damaged file gets an audio error, and text never passes.
  const std::string head = head_of(path);
  const bool is_wav = head.size() >= 12 && head.compare(8, 4, "WAVE") == 0 &&
                      (head.starts_with("RIF") || head.starts_with("RF64"));
  if (is_wav || head.starts_with("NIST_1A\n")) return true;
  if (head.find('\0') == std::string::npos) return false;
  if (head.starts_with("fLaC") || head.starts_with("OggS")) return true;
  // Other formats are tried with libsndfile, which would take UTF-16's byte-order mark for an MP3 header.
  return !head.starts_with("\xff\xfe") && !catch_exception([&] { const AudioReader reader(path); });
}

AudioReader::AudioReader(const fs::path& path) : name_(path.string()) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    throw InputError("{} is not a regular file. Name an audio file.", name_);
  }
  const std::string head = head_of(path);
  if (head.empty() && !std::ifstream(path)) {
    throw InputError("cannot read {}: {}. Check the path.", name_, errno_message());
  }
  decoder_ = head.starts_with("fLaC") ? open_flac(path) : open_with_sndfile(path, head);
  read_header(head);
}

AudioReader::AudioReader(std::string name, std::string bytes) : name_(std::move(name)) {
  const std::string head = bytes.substr(0, kHeadBytes);
  decoder_ = open_bytes_with_sndfile(std::move(bytes));
  read_header(head);
}

void AudioReader::read_header(std::string_view head) {
  if (head.empty()) throw InputError("{} is empty. Make or copy it again.", name_);
  if (head.starts_with("NIST_1A") && head.find("embedded-shorten") != std::string_view::npos) {
    throw InputError("{} is SPHERE compressed with shorten, which cannot be read. Unpack it with sph2pipe.",
                     name_);
  }
  // The message cannot quote libsndfile's reason, which is in a variable that all threads share.
  if (!decoder_) {
    throw InputError(
        "{} is not WAV, FLAC, OGG or SPHERE audio, or its header is damaged. Copy it again, or convert it "
        "with ffmpeg or sox.",
        name_);
  }
  header_ = decoder_->header();
  if (header_.sample_rate < kLowestRate || header_.sample_rate > kHighestRate) {
    throw InputError("{} has a sample rate of {} Hz, outside the limits of {} to {}. Correct its header.",
                     name_, header_.sample_rate, kLowestRate, with_commas(kHighestRate));
  }
}

void AudioReader::check_size(int64_t frames) const {
  if (frames > kMaxMinutes * 60 * header_.sample_rate) {
    throw InputError("the audio from {} is longer than the limit of {} minutes. Cut it into segments.", name_,
                     kMaxMinutes);
  }
  if (frames * channels() > kMaxValues) {
    throw InputError(
        "the audio from {} is over the limit of {} numbers, in its {}. Cut it into segments, or keep fewer "
        "channels.",
        name_, with_commas(kMaxValues), pluralize(channels(), "channel"));
  }
}

bool AudioReader::decode(int64_t most) {
  // Stop at the stated length, since metadata tags may follow the last frame.
  if (next_frame_ == header_.frames) return false;
  const int64_t wanted = std::min(
      {most, kValuesPerBlock / channels(), header_.frames.value_or(next_frame_ + most) - next_frame_});
  const int64_t before = std::ssize(buffer_);
  buffer_.resize(before + (wanted * channels()));
  const std::optional<int64_t> got = decoder_->read(std::span(buffer_).subspan(before));
  if (!got || (*got == 0 && header_.frames)) {
    throw InputError("{} is damaged or cut short, at about {:.2f} s. Copy it again.", name_,
                     static_cast<double>(next_frame_) / sample_rate());
  }
  buffer_.resize(before + (*got * channels()));
  next_frame_ += *got;
  return *got > 0;
}

void AudioReader::move_to(int64_t frame) {
  if (frame <= next_frame_) {
    buffer_.erase(buffer_.begin(), buffer_.end() - ((next_frame_ - frame) * channels()));
    return;
  }
  buffer_.clear();
  if (header_.seeks_exactly && frame < header_.frames.value_or(0)) {
    if (!decoder_->seek(frame)) {
      throw InputError("{} is damaged or cut short, before {:.2f} s. Copy it again.", name_,
                       static_cast<double>(frame) / sample_rate());
    }
    next_frame_ = frame;
  }
  while (next_frame_ < frame && decode(frame - next_frame_)) buffer_.clear();
}

std::vector<float> AudioReader::read(double start, std::optional<double> end,
                                     std::span<const int64_t> chosen) {
  std::vector<int64_t> picked(chosen.begin(), chosen.end());
  if (picked.empty()) {
    picked.resize(channels());
    std::iota(picked.begin(), picked.end(), 0);
  }
  if (std::ranges::max(picked) >= channels()) {
    throw InputError("{} has {}, so none is number {}, counting from 0. Correct the channel.", name_,
                     pluralize(channels(), "channel"), std::ranges::max(picked));
  }
  const int64_t first = std::llround(start * sample_rate());
  const int64_t last =
      end ? first + std::llround((*end - start) * sample_rate()) : std::numeric_limits<int64_t>::max();
  if (header_.frames) check_size(std::min(last, *header_.frames) - first);
  move_to(first);
  if (header_.frames) {
    buffer_.reserve(std::max<int64_t>(std::min(last, *header_.frames) - first, 0) * channels());
  }
  while (next_frame_ < last && decode(last - next_frame_)) check_size(next_frame_ - first);

  std::vector<float> samples(std::max<int64_t>(std::min(last, next_frame_) - first, 0));
  if (channels() == 1) {
    std::copy_n(buffer_.begin(), samples.size(), samples.begin());
  } else {
    for (int64_t i = 0; i < std::ssize(samples); ++i) {
      for (const int64_t channel : picked) samples[i] += buffer_[(i * channels()) + channel];
      samples[i] /= static_cast<float>(picked.size());
    }
  }
  const auto invalid =
      std::ranges::find_if(samples, [](float sample) { return !(std::abs(sample) < kMaxAmplitude); });
  if (invalid != samples.end()) {
    throw InputError("{} has the sample {}, at {:.2f} s. Correct it or leave it out.", name_, *invalid,
                     static_cast<double>(first + (invalid - samples.begin())) / sample_rate());
  }
  return samples;
}

}  // namespace dtrain::audio
