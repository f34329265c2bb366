#pragma once

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convert/formats/paths.hpp"
#include "convert/pipeline/import_context.hpp"

namespace dtrain {

/// Where sound comes from: a file, or else a shell command.
struct Recording {
  std::string file;
  std::string command;

  auto operator<=>(const Recording&) const = default;
};

/// What a manifest says of one stretch of speech.
struct Utterance {
  std::string name;
  /// "FILE:LINE", to begin a message with.
  std::string place;
  std::string text;
  /// The same for the manifest's own copies of it at other speeds. If empty, the sound itself stands for it.
  std::string family;

  Recording recording;
  /// Seconds into the recording as it is stored. With no end, it runs to the recording's.
  double start = 0;
  std::optional<double> end;
  /// The length that the manifest claims for one with no end. It is only checked.
  std::optional<double> stated_seconds;
  /// The channels to average; all, if empty.
  std::vector<int64_t> channels;
  /// Kaldi's rule for a recording of several channels, where none is named.
  bool first_channel_only = false;

  double speed = 1;
  double gain = 1;
  /// The lowest sample rate that the manifest takes it through, which removes the higher frequencies.
  std::optional<double> lowest_rate;
};

struct CorpusOptions {
  PathFinder paths;
  bool allow_commands = false;
};

/// The utterances of all sources. The reader of each kind of manifest adds to it.
struct Corpus {
  CorpusOptions options;
  Intake& intake;
  Tally& tally = intake.tally();
  std::vector<Utterance> utterances;
  /// The starts of the Lhotse supervisions so far, by all else that tells their sounds apart.
  std::map<std::string, std::set<double>> supervision_starts;

  /// Finds the file that a manifest in `folder` names. Throws InputError if there is none, or two.
  [[nodiscard]] Recording file(std::string_view written, const fs::path& folder,
                               const std::string& place) const {
    return {.file = options.paths.find(written, folder, place)};
  }
  /// Throws InputError unless commands are allowed.
  [[nodiscard]] Recording command(std::string_view written, const std::string& place) const;
  /// Throws InputError if its times make no sense.
  void add(Utterance utterance);
};

/// A time as a manifest writes it. Throws InputError that calls it `what`.
double parse_seconds(std::string_view text, std::string_view what, const std::string& place);

}  // namespace dtrain
