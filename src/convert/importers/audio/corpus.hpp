#pragma once

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convert/formats/paths.hpp"
#include "convert/pipeline/import_context.hpp"

namespace dtrain::convert {

/// The source of some audio: a file, or if `file` is empty, a shell command that prints the audio.
struct Recording {
  std::string file;
  std::string command;

  auto operator<=>(const Recording&) const = default;
};

struct Mixture;

/// A part of a mixture, in seconds.
struct MixedSpan {
  std::shared_ptr<const Mixture> mixture;
  double start = 0;
  double end = 0;
};

/// One utterance, as a manifest describes it.
struct Utterance {
  std::string name;
  /// The "FILE:LINE" of the manifest's entry, for messages.
  std::string place;
  std::string text;
  /// Shared by the manifest's speed-perturbed copies of this utterance. If empty, the audio is hashed.
  std::string split_key;

  Recording recording;
  /// Times are in seconds of the stored recording. With no `end`, the utterance runs to the recording's end.
  double start = 0;
  std::optional<double> end;
  /// Whether `start` and `end` count samples instead, as SpeechBrain's do.
  bool times_are_samples = false;
  /// Whether the times may be those within a longer recording that the file was cut from.
  bool may_be_cut_already = false;
  /// The duration that the manifest states for an utterance with no `end`. A mismatch only gives a warning,
  /// unless a longer recording is to be cut, as NeMo cuts it.
  std::optional<double> stated_seconds;
  bool cuts_to_stated_seconds = false;
  /// The channels to average. Empty means all of them.
  std::vector<int64_t> channels;
  /// Kaldi takes only the first channel of a recording if the manifest names none.
  bool first_channel_only = false;
  /// A table's column `channel` may mean something else, or refer to a recording that the file was cut from.
  /// So it is ignored for a mono file. For any other, `unknown_channel` is a cell that names none.
  bool mono_ignores_channels = false;
  std::string unknown_channel;

  double speed = 1;
  double tempo = 1;
  double gain = 1;
  /// The lowest sample rate in the manifest's chain of transforms, which removes the higher frequencies.
  std::optional<double> lowest_sample_rate;

  /// If set, this is the utterance's audio, and the fields above only say where its speech came from.
  std::optional<MixedSpan> mixed;
};

/// The audio of a Lhotse MixedCut: the sum of its tracks, with silence wherever none plays.
struct Mixture {
  struct Track {
    Utterance source;
    double offset = 0;
    double seconds = 0;
    /// The decibels by which the track is put below the reference. Without them it keeps its level.
    std::optional<double> snr;
    bool is_muted = false;
  };

  std::vector<Track> tracks;
  size_t reference = 0;
  int64_t sample_rate = 0;
  double seconds = 0;
};

struct AudioColumns;

/// A fault that puts a whole manifest in doubt, so that --skip-bad does not pass over it.
class UnclearManifestError : public InputError {
 public:
  using InputError::InputError;
};

struct CorpusOptions {
  fs::path root;
  bool allow_commands = false;
  /// Whether the sources are recordings for augment.noise, which need no transcripts.
  bool is_noise = false;
};

/// Collects the utterances of all sources. The reader of each manifest format adds to it.
struct Corpus {
  CorpusOptions options;
  ImportContext& context;
  WarningCounts& warnings = context.warnings();
  /// Common Voice keeps its audio in `clips`, and LJSpeech in `wavs`.
  PathResolver paths{options.root, {"clips", "wavs"}};
  std::vector<Utterance> utterances;
  /// The first cell of each column that may be a time, by column and file.
  std::map<std::string, std::string> possible_times;
  /// The keys of the last record in JSON, and what they mean.
  std::vector<std::string> last_keys;
  std::shared_ptr<const AudioColumns> last_columns;
  /// The start times of the Lhotse supervisions read so far, by name and audio source, to find repeats.
  std::map<std::string, std::set<double>> supervision_starts;
  /// Whether a source is of a kind that names files by their paths, and of one that can hold commands.
  bool has_paths = false;
  bool may_have_commands = false;

  /// Finds the file that a manifest in `folder` names. Throws InputError if no file or two files match.
  [[nodiscard]] Recording file(std::string_view written, const fs::path& folder, const std::string& place) {
    return {.file = paths.resolve(written, folder, place, warnings)};
  }
  /// Throws InputError unless --allow-commands was given.
  [[nodiscard]] Recording command(std::string_view written, const std::string& place) const;
  /// Throws InputError if the utterance's times are negative, out of order or too large.
  static void check_times(Utterance& utterance);
  /// Checks the times too.
  void add(Utterance utterance);
  /// Runs the work for one utterance, and rejects it if the work throws any InputError but
  /// UnclearManifestError.
  void try_utterance(const std::function<void()>& work) const;
};

bool has_audio_extension(const fs::path& file);

/// Parses a number of seconds. If that fails, throws InputError that calls the value `what`.
double parse_seconds(std::string_view text, std::string_view what, const std::string& place);

struct ExtractionOptions {
  shards::FeatureSettings features;
  std::vector<double> speeds;
  bool keeps_audio = false;
  /// Noise has none.
  std::optional<shards::Vocabulary> vocabulary;
  /// Whether each utterance of the corpus goes to the validation set.
  std::vector<bool> held_out;
};

/// Decodes every utterance once, and makes one sample for each speed, or of noise for each piece.
void extract_samples(const Corpus& corpus, const ExtractionOptions& options);

/// Runs a shell command in `folder` (if empty, the current one) with no input, and returns its output. Throws
/// InputError if the command fails, or writes more than 2 GiB.
std::string run_shell_command(const std::string& command, const fs::path& folder);

}  // namespace dtrain::convert
