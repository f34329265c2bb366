#pragma once

#include "corpus.hpp"
#include "dtrain/audio/reader.hpp"

namespace dtrain::convert {

/// One channel of audio, after the transforms that a manifest lists.
struct Waveform {
  std::vector<float> samples;
  /// The rate at which to play the samples, which includes the manifest's speed.
  double rate = 0;

  /// The samples at another rate, played `speed` times as fast.
  [[nodiscard]] std::vector<float> played(int64_t sample_rate, double speed = 1) const;
};

/// Hashes all that an utterance's samples depend on, so that a rerun notices a change to a file.
RandomKey utterance_digest(const Utterance& utterance, const fs::path& root);

/// Decodes the utterances of one job. It keeps the last recording open, and the last mixture.
class UtteranceDecoder {
 public:
  /// `sample_rate` is the dataset's.
  UtteranceDecoder(fs::path root, int64_t sample_rate, WarningCounts& warnings)
      : root_(std::move(root)), sample_rate_(sample_rate), warnings_(warnings) {}

  /// Throws InputError with the utterance's place. An utterance that is too short to use gets no warnings.
  Waveform decode(const Utterance& utterance);
  /// Decodes a recording of any length in pieces of `seconds`, which `take` gets with their start times.
  void decode_in_pieces(const Utterance& utterance, double seconds,
                        const std::function<void(const Waveform&, double start)>& take);

 private:
  /// Returns the reader of the utterance's recording, and settles what the manifest leaves to the file.
  audio::AudioReader& open(Utterance& utterance);
  Waveform decode_recorded(Utterance utterance);
  Waveform decode_mixed(const MixedSpan& span);
  [[nodiscard]] Waveform transformed(std::vector<float> samples, const Utterance& utterance) const;
  void warn_about_channels(const Utterance& utterance) const;
  /// Runs `work`, and puts the utterance's place before the message of an InputError.
  void naming_the_place(const Utterance& utterance, const std::function<void()>& work);

  fs::path root_;
  int64_t sample_rate_;
  WarningCounts& warnings_;
  std::unique_ptr<audio::AudioReader> reader_;
  Recording opened_;
  /// The start of the last read, in seconds. A reader cannot go back before it.
  double read_from_ = 0;
  std::shared_ptr<const Mixture> mixture_;
  std::vector<float> mixed_;
};

}  // namespace dtrain::convert
