// Reads Lhotse cuts. Each supervision becomes one utterance, as after Lhotse's trim_to_supervisions.
#include <fmt/ranges.h>

#include <cmath>

#include "dtrain/audio/reader.hpp"
#include "manifests.hpp"
#include "speed_suffix.hpp"

namespace dtrain::convert {
namespace {

/// Lhotse treats two times as equal if they differ by less than this.
constexpr double kSameSeconds = 1e-3;
/// A supervision that is this much shorter than its cut may only have had its duration rounded.
constexpr double kRoundedSeconds = 0.05;
constexpr std::string_view kSaveAudio = "Write its audio to files with Lhotse's CutSet.save_audios.";

bool has(const JsonRecord& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

bool is_set(const JsonRecord& object, const char* key) { return has(object, key) && object[key] == true; }

/// Reads one cut. Each error names the cut and the field that is wrong.
class CutReader {
 public:
  CutReader(const JsonRecord& cut, const std::string& place, const fs::path& folder, Corpus& corpus)
      : cut_(cut), place_(place), folder_(folder), corpus_(corpus) {}

  void read() const {
    const std::string type = type_of_cut();
    if (type == "MixedCut") return read_mixed();
    if (type == "PaddingCut") return corpus_.warnings.add("Left out {} of only padding", "cut", place_);
    check_has_recording(type);
    if (corpus_.options.is_noise) return corpus_.add(whole());
    const JsonRecord& supervisions = list(cut_, "supervisions");
    warn_about(supervisions.size(), has(cut_, "features"));
    for (const JsonRecord& supervision : supervisions) read_supervision(supervision);
  }

 private:
  /// A supervision of a MixedCut, with its times in that cut.
  struct Spoken {
    Utterance utterance;
    double start = 0;
    double end = 0;
    bool fills_track = false;
    /// Whether the cut has only a part of it. It is then no sample, but its speech is still in the mixture.
    bool is_partial = false;
  };

  [[noreturn]] void refuse(std::string_view fault) const {
    const bool named = has(cut_, "id") && cut_["id"].is_string();
    throw InputError("{}: the cut{} {}", place_, named ? " " + excerpt(cut_["id"].get<std::string>()) : "",
                     fault);
  }

  [[noreturn]] void refuse_field(const char* key, std::string_view wanted) const {
    refuse(fmt::format("has no \"{}\" that is {}. Write the manifest again with Lhotse.", key, wanted));
  }

  [[nodiscard]] std::string text(const JsonRecord& object, const char* key) const {
    if (!has(object, key) || !object[key].is_string()) refuse_field(key, "a string");
    return object[key];
  }

  [[nodiscard]] double number(const JsonRecord& object, const char* key) const {
    if (!has(object, key) || !object[key].is_number()) refuse_field(key, "a number");
    return object[key];
  }

  /// Returns the list under `key`, or an empty list if the key is missing.
  [[nodiscard]] const JsonRecord& list(const JsonRecord& object, const char* key) const {
    static const JsonRecord none = JsonRecord::array();
    if (!has(object, key)) return none;
    if (!object[key].is_array()) refuse_field(key, "a list");
    return object[key];
  }

  [[nodiscard]] std::vector<int64_t> channels(const JsonRecord& object, const char* key) const {
    std::vector<int64_t> ids;
    if (!has(object, key)) return ids;
    // nlohmann::json iterates over a single number as if it were a list of one.
    for (const JsonRecord& id : object[key]) {
      if (!id.is_number_unsigned() || ids.size() == 1024) {
        refuse_field(key, "a channel, or up to 1,024 of them");
      }
      ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] std::string type_of_cut() const {
    if (!has(cut_, "recording") && (has(cut_, "sources") || has(cut_, "recording_id"))) {
      throw InputError(
          "{}: this is a Lhotse {}, but cuts are needed. Make them with: lhotse cut simple -r RECORDINGS -s "
          "SUPERVISIONS cuts.jsonl.gz",
          place_, has(cut_, "sources") ? "recording" : "supervision or feature matrix");
    }
    return text(cut_, "type");
  }

  void check_has_recording(const std::string& type) const {
    if (type != "MonoCut" && type != "MultiCut" && type != "Cut") {
      refuse(fmt::format("has the type {}, which cannot be read. Give a MonoCut, a MultiCut or a MixedCut.",
                         excerpt(type)));
    }
    if (!has(cut_, "recording")) {
      refuse(fmt::format("has {}no recording. Give cuts that keep their recordings.",
                         has(cut_, "features") ? "stored features, which cannot be read, and " : ""));
    }
  }

  void warn_about(size_t supervisions, bool has_features) const {
    if (supervisions == 0) return corpus_.warnings.add("Left out {} with no supervision", "cut", place_);
    if (has_features) {
      corpus_.warnings.add("Computed features from the audio, and left the stored features of {} unread",
                           "cut", place_);
    }
    if (supervisions > 1) {
      corpus_.warnings.add("Split {} with several supervisions into a sample for each", "cut", place_);
    }
  }

  /// Describes the audio of a supervision, or of the cut itself.
  [[nodiscard]] Utterance segment_of(const JsonRecord& supervision) const {
    Utterance utterance{.name = text(supervision, "id"), .place = place_};
    utterance.split_key = fmt::format("{} {}", strip_speed_suffixes(text(cut_["recording"], "id")),
                                      strip_speed_suffixes(utterance.name));
    for (const JsonRecord& transform : list(cut_["recording"], "transforms")) apply(transform, utterance);
    set_times(supervision, utterance);
    set_source(channels_of(supervision), utterance);
    return utterance;
  }

  [[nodiscard]] Utterance whole() const {
    return segment_of({{"id", text(cut_, "id")}, {"start", 0}, {"duration", number(cut_, "duration")}});
  }

  [[nodiscard]] std::optional<Utterance> utterance_of(const JsonRecord& supervision) const {
    if (!supervision.is_object()) refuse_field("supervisions", "a list of objects");
    if (!has(supervision, "text")) {
      corpus_.warnings.add("Left out {} with no text", "supervision", place_);
      return std::nullopt;
    }
    Utterance utterance = segment_of(supervision);
    utterance.text = text(supervision, "text");
    return utterance;
  }

  void read_mixed() const {
    for (const JsonRecord& transform : list(cut_, "transforms")) {
      refuse(fmt::format("is a MixedCut with the transform {}, which cannot be applied. {}",
                         excerpt(text(transform, "name")), kSaveAudio));
    }
    const auto mixture = std::make_shared<Mixture>();
    std::vector<Spoken> spoken;
    std::optional<size_t> marked;
    bool has_features = false;
    for (const JsonRecord& track : list(cut_, "tracks")) {
      if (!add_track(track, *mixture, spoken)) continue;
      if (!marked && is_set(track, "is_snr_reference")) marked = mixture->tracks.size() - 1;
      has_features |= has(track["cut"], "features");
    }
    if (mixture->tracks.empty()) return corpus_.warnings.add("Left out {} of only padding", "cut", place_);
    // Unless a track is marked, the ratios are to the first that has none of its own.
    const auto plain = std::ranges::find_if(mixture->tracks, [](const auto& track) { return !track.snr; });
    if (!marked && plain == mixture->tracks.end()) {
      refuse("has an snr in every track, so none is their reference. Mix it again with Lhotse.");
    }
    mixture->reference = marked.value_or(plain - mixture->tracks.begin());
    const MixedSpan all{.mixture = mixture, .end = mixture->seconds};
    if (corpus_.options.is_noise) {
      Utterance noise = mixture->tracks.front().source;
      noise.name = text(cut_, "id");
      noise.mixed = all;
      return corpus_.add(std::move(noise));
    }
    const bool is_alone = spoken.size() == 1;
    std::erase_if(spoken, [](const Spoken& one) { return one.is_partial; });
    warn_about(spoken.size(), has_features);
    for (auto& [utterance, start, end, fills_track, is_partial] : spoken) {
      // The padding and the noise around a cut's only utterance are what it was mixed for.
      utterance.mixed =
          is_alone && fills_track ? all : MixedSpan{.mixture = mixture, .start = start, .end = end};
      corpus_.add(std::move(utterance));
    }
  }

  /// Adds a track and its supervisions. Returns false for padding, which only lengthens the mixture.
  bool add_track(const JsonRecord& track, Mixture& mixture, std::vector<Spoken>& spoken) const {
    if (!has(track, "cut") || !track["cut"].is_object()) refuse_field("cut", "an object, in each track");
    const JsonRecord& own = track["cut"];
    const std::string type = text(has(track, "type") ? track : own, "type");
    Mixture::Track added{.offset = has(track, "offset") ? number(track, "offset") : 0,
                         .seconds = number(own, "duration"),
                         .snr = has(track, "snr") ? std::optional(number(track, "snr")) : std::nullopt,
                         .is_muted = is_set(track, "mute")};
    if (!(added.offset >= 0 && added.seconds >= 0 && std::abs(added.snr.value_or(0)) <= 100 &&
          added.offset + added.seconds <= audio::AudioReader::kMaxMinutes * 60)) {
      refuse("has a track outside the limits of 0 to 10 minutes, and of -100 to 100 dB. Correct it.");
    }
    if (!added.is_muted) mixture.seconds = std::max(mixture.seconds, added.offset + added.seconds);
    if (type == "PaddingCut") return false;
    if (type == "MixedCut" || type == "MultiCut") {
      refuse(fmt::format("has a {} as a track, which cannot be mixed. {}", type, kSaveAudio));
    }
    const CutReader reader(own, place_, folder_, corpus_);
    reader.check_has_recording(type);
    const double rate = number(own["recording"], "sampling_rate");
    if (!(rate >= shards::FeatureSettings::kMinSampleRate &&
          rate <= shards::FeatureSettings::kMaxSampleRate)) {
      refuse_field("sampling_rate", "from 1,000 to 192,000 Hz");
    }
    if (mixture.tracks.empty()) mixture.sample_rate = std::llround(rate);
    added.source = reader.whole();
    Corpus::check_times(added.source);
    if (!added.is_muted && !corpus_.options.is_noise) reader.add_spoken(added, spoken);
    mixture.tracks.push_back(std::move(added));
    return true;
  }

  void add_spoken(const Mixture::Track& track, std::vector<Spoken>& spoken) const {
    for (const JsonRecord& supervision : list(cut_, "supervisions")) {
      std::optional<Utterance> utterance = utterance_of(supervision);
      if (!utterance) continue;
      if (overhangs(supervision)) {
        corpus_.warnings.add("Left out {} of which a mixed cut has only a part", "supervision", place_);
        spoken.push_back({.is_partial = true});
        continue;
      }
      const double start = track.offset + std::max(number(supervision, "start"), 0.0);
      const double seconds = number(supervision, "duration");
      spoken.push_back({.utterance = std::move(*utterance),
                        .start = start,
                        .end = start + seconds,
                        .fills_track = seconds > track.seconds - kRoundedSeconds});
    }
  }

  void read_supervision(const JsonRecord& supervision) const {
    std::optional<Utterance> found = utterance_of(supervision);
    if (!found) return;
    Utterance& utterance = *found;
    if (is_repeat(utterance)) {
      return corpus_.warnings.add("Left out {} that another cut has too", "supervision", place_);
    }
    if (overhangs(supervision)) {
      corpus_.warnings.add("Read past the cut's edges to get all the audio of {}", "supervision", place_);
    }
    corpus_.add(std::move(utterance));
  }

  void apply(const JsonRecord& transform, Utterance& utterance) const {
    const std::string name = text(transform, "name");
    if (name != "Speed" && name != "Tempo" && name != "Volume" && name != "Resample") {
      refuse(
          fmt::format("has the transform {}, and only Speed, Tempo, Volume and Resample can be applied. {}",
                      excerpt(name), kSaveAudio));
    }
    if (!has(transform, "kwargs")) refuse_field("kwargs", "an object");
    const double value = number(transform["kwargs"], name == "Resample" ? "target_sampling_rate" : "factor");
    if (name == "Speed") {
      utterance.speed *= value;
      if (utterance.lowest_sample_rate) *utterance.lowest_sample_rate *= value;
    } else if (name == "Tempo") {
      utterance.tempo *= value;
    } else if (name == "Volume") {
      utterance.gain *= value;
    } else {
      utterance.lowest_sample_rate = std::min(utterance.lowest_sample_rate.value_or(value), value);
    }
    if (!(utterance.speed >= 0.25 && utterance.speed <= 4 && utterance.tempo >= 0.25 &&
          utterance.tempo <= 4 && std::abs(utterance.gain) <= 1000 &&
          utterance.lowest_sample_rate.value_or(1000) >= 1000)) {
      refuse(
          fmt::format("has a {} of {}. Keep speeds from 0.25 to 4, volumes to 1,000 and rates from 1,000 Hz.",
                      name, value));
    }
  }

  /// A cut lists every supervision that it overlaps, so neighbouring cuts can list the same one.
  [[nodiscard]] bool is_repeat(const Utterance& utterance) const {
    std::set<double>& starts = corpus_.supervision_starts[fmt::format(
        "{} {} {}{} {} {} {} {} {}", utterance.name, text(cut_["recording"], "id"), utterance.recording.file,
        utterance.recording.command, fmt::join(utterance.channels, ","), utterance.speed, utterance.tempo,
        utterance.gain, utterance.lowest_sample_rate.value_or(0))];
    const auto near = starts.lower_bound(utterance.start - kSameSeconds);
    if (near != starts.end() && *near < utterance.start + kSameSeconds) return true;
    starts.insert(utterance.start);
    return false;
  }

  [[nodiscard]] bool overhangs(const JsonRecord& supervision) const {
    const double start = number(supervision, "start");
    return start < -kSameSeconds ||
           start + number(supervision, "duration") > number(cut_, "duration") + kSameSeconds;
  }

  /// Lhotse measures times after the recording's transforms, and a supervision's start from its cut's start.
  void set_times(const JsonRecord& supervision, Utterance& utterance) const {
    double start = number(cut_, "start") + number(supervision, "start");
    if (start < 0 && start > -kSameSeconds) start = 0;
    const double duration = number(supervision, "duration");
    const double stretch = utterance.speed * utterance.tempo;
    if (start == 0 && duration > number(cut_["recording"], "duration") - kSameSeconds) {
      utterance.stated_seconds = duration * stretch;
    } else {
      utterance.start = start * stretch;
      utterance.end = (start + duration) * stretch;
    }
  }

  /// Returns the supervision's channels that the cut also has, or else all of the cut's channels.
  [[nodiscard]] std::vector<int64_t> channels_of(const JsonRecord& supervision) const {
    const std::vector<int64_t> of_cut = channels(cut_, "channel");
    if (of_cut.empty()) refuse_field("channel", "a channel, or a list of them");
    std::vector<int64_t> own = channels(supervision, "channel");
    std::erase_if(own, [&](int64_t id) { return std::ranges::count(of_cut, id) == 0; });
    return own.empty() ? of_cut : own;
  }

  void set_source(const std::vector<int64_t>& wanted, Utterance& utterance) const {
    for (const JsonRecord& source : list(cut_["recording"], "sources")) {
      const std::vector<int64_t> held = channels(source, "channels");
      for (const int64_t id : wanted) {
        const auto found = std::ranges::find(held, id);
        if (found != held.end()) utterance.channels.push_back(found - held.begin());
      }
      if (utterance.channels.empty()) continue;
      if (utterance.channels.size() < wanted.size()) {
        refuse("is a MultiCut whose channels are in several sources. Split it with Lhotse's to_mono.");
      }
      utterance.recording = recording_of(source);
      return;
    }
    refuse(fmt::format("uses channel {}, which no source of its recording has. Correct it.", wanted.front()));
  }

  [[nodiscard]] Recording recording_of(const JsonRecord& source) const {
    const std::string type = text(source, "type");
    if (type == "file") return corpus_.file(text(source, "source"), folder_, place_);
    if (type == "command") return corpus_.command(text(source, "source"), place_);
    refuse(fmt::format("has a source of the type {}, and only files and commands can be read. {}",
                       excerpt(type), kSaveAudio));
  }

  const JsonRecord& cut_;
  const std::string& place_;
  const fs::path& folder_;
  Corpus& corpus_;
};

}  // namespace

bool is_lhotse_record(const JsonRecord& record) {
  if (has(record, "path") || has(record, "audio_filepath")) return false;
  return has(record, "sources") || has(record, "recording_id") ||
         (has(record, "type") && record["type"].is_string() &&
          record["type"].get<std::string>().ends_with("Cut"));
}

void read_lhotse_cut(const JsonRecord& cut, const std::string& place, const fs::path& folder,
                     Corpus& corpus) {
  if (!corpus.options.is_noise || !has(cut, "sources")) return CutReader(cut, place, folder, corpus).read();
  // Noise may be a manifest of recordings, each of which is read as a cut of its first source.
  const JsonRecord& sources = cut["sources"];
  const bool has_channels = sources.is_array() && !sources.empty() && has(sources[0], "channels");
  const JsonRecord whole = {{"type", "MultiCut"},
                            {"id", cut.value("id", JsonRecord())},
                            {"start", 0},
                            {"duration", cut.value("duration", JsonRecord())},
                            {"channel", has_channels ? sources[0]["channels"] : JsonRecord()},
                            {"recording", cut}};
  CutReader(whole, place, folder, corpus).read();
}

}  // namespace dtrain::convert
