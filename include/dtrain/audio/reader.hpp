#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dtrain/audio/decoder.hpp"

namespace dtrain {

/// Decodes a recording, a stretch at a time. Every fault is an InputError that names it.
class Sound {
 public:
  /// Of one stretch. The recording may be of any length.
  static constexpr int64_t kLongestMinutes = 10;

  explicit Sound(const fs::path& path);
  /// From the bytes that a command wrote.
  Sound(std::string name, std::string bytes);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] double rate() const { return static_cast<double>(header_.rate); }
  [[nodiscard]] int64_t channels() const { return header_.channels; }

  /// The mean of the `chosen` channels, or of all if there are none, between two times in seconds. It stops
  /// early where the recording does. `start` may not be before that of the last call.
  std::vector<float> read(double start, std::optional<double> end, std::span<const int64_t> chosen);

 private:
  void read_header(std::string_view head);
  void check_size(int64_t frames) const;
  void move_to(int64_t frame);
  /// Adds at most so many frames to `held_`, and says whether there were any.
  bool decode(int64_t most);

  std::string name_;
  std::unique_ptr<Decoder> decoder_;
  Decoder::Header header_;
  /// The frames just before `next_`, interleaved. Stretches may overlap, and not all formats can go back.
  std::vector<float> held_;
  int64_t next_ = 0;
};

/// Whether the file's contents are audio in a format that AudioReader can decode.
bool is_sound_file(const fs::path& path);

}  // namespace dtrain
