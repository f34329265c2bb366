// Reads Lhotse cuts. Each supervision becomes one utterance, as after Lhotse's trim_to_supervisions.
#include <fmt/ranges.h>

#include <cmath>

#include "manifests.hpp"
#include "speed_suffix.hpp"

namespace dtrain::convert {
namespace {

/// Lhotse treats two times as equal if they differ by less than this.
constexpr double kSameSeconds = 1e-3;

bool has(const JsonRecord& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

/// Reads one cut. Each error names the cut and the field that is wrong.
class CutReader {
 public:
  CutReader(const JsonRecord& cut, const std::string& place, const fs::path& folder, Corpus& corpus)
      : cut_(cut), place_(place), folder_(folder), corpus_(corpus) {}

  void read() const {
    check_kind();
    const JsonRecord& supervisions = list(cut_, "supervisions");
    if (supervisions.empty()) return corpus_.warnings.add("Left out {} with no supervision", "cut", place_);
    if (has(cut_, "features")) {
      corpus_.warnings.add("Computed features from the audio, and left the stored features of {} unread",
                           "cut", place_);
    }
    if (supervisions.size() > 1) {
      corpus_.warnings.add("Split {} with several supervisions into a sample for each", "cut", place_);
    }
    for (const JsonRecord& supervision : supervisions) read_supervision(supervision);
  }

 private:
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

  void check_kind() const {
    if (!has(cut_, "recording") && (has(cut_, "sources") || has(cut_, "recording_id"))) {
      throw InputError(
          "{}: this is a Lhotse {}, but cuts are needed. Make them with: lhotse cut simple -r RECORDINGS -s "
          "SUPERVISIONS cuts.jsonl.gz",
          place_, has(cut_, "sources") ? "recording" : "supervision or feature matrix");
    }
    const std::string type = text(cut_, "type");
    if (type == "MixedCut" || type == "PaddingCut") {
      refuse(
          fmt::format("is a {}, and mixed or padded cuts cannot be read. Give the cuts from before mixing, "
                      "or write their audio to files with Lhotse's CutSet.save_audios.",
                      type));
    }
    if (type != "MonoCut" && type != "MultiCut" && type != "Cut") {
      refuse(
          fmt::format("has the type {}, which cannot be read. Give a MonoCut or a MultiCut.", excerpt(type)));
    }
    if (!has(cut_, "recording")) {
      refuse(fmt::format("has {}no recording. Give cuts that keep their recordings.",
                         has(cut_, "features") ? "stored features, which cannot be read, and " : ""));
    }
  }

  void read_supervision(const JsonRecord& supervision) const {
    if (!supervision.is_object()) refuse_field("supervisions", "a list of objects");
    if (!has(supervision, "text")) {
      return corpus_.warnings.add("Left out {} with no text", "supervision", place_);
    }
    Utterance utterance{.name = text(supervision, "id"), .place = place_, .text = text(supervision, "text")};
    utterance.split_key = fmt::format("{} {}", strip_speed_suffixes(text(cut_["recording"], "id")),
                                      strip_speed_suffixes(utterance.name));
    for (const JsonRecord& transform : list(cut_["recording"], "transforms")) apply(transform, utterance);
    set_times(supervision, utterance);
    set_source(channels_of(supervision), utterance);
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
    if (name != "Speed" && name != "Volume" && name != "Resample") {
      refuse(
          fmt::format("has the transform {}, and only Speed, Volume and Resample can be applied. Write its "
                      "audio to files with Lhotse's CutSet.save_audios.",
                      excerpt(name)));
    }
    if (!has(transform, "kwargs")) refuse_field("kwargs", "an object");
    const double value = number(transform["kwargs"], name == "Resample" ? "target_sampling_rate" : "factor");
    if (name == "Speed") {
      utterance.speed *= value;
      if (utterance.lowest_sample_rate) *utterance.lowest_sample_rate *= value;
    } else if (name == "Volume") {
      utterance.gain *= value;
    } else {
      utterance.lowest_sample_rate = std::min(utterance.lowest_sample_rate.value_or(value), value);
    }
    if (!(utterance.speed >= 0.25 && utterance.speed <= 4 && std::abs(utterance.gain) <= 1000 &&
          utterance.lowest_sample_rate.value_or(1000) >= 1000)) {
      refuse(
          fmt::format("has a {} of {}. Keep speeds from 0.25 to 4, volumes to 1,000 and rates from 1,000 Hz.",
                      name, value));
    }
  }

  /// A cut lists every supervision that it overlaps, so neighbouring cuts can list the same one.
  [[nodiscard]] bool is_repeat(const Utterance& utterance) const {
    std::set<double>& starts = corpus_.supervision_starts[fmt::format(
        "{} {} {}{} {} {} {} {}", utterance.name, text(cut_["recording"], "id"), utterance.recording.file,
        utterance.recording.command, fmt::join(utterance.channels, ","), utterance.speed, utterance.gain,
        utterance.lowest_sample_rate.value_or(0))];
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
    if (start == 0 && duration > number(cut_["recording"], "duration") - kSameSeconds) {
      utterance.stated_seconds = duration * utterance.speed;
    } else {
      utterance.start = start * utterance.speed;
      utterance.end = (start + duration) * utterance.speed;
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
    refuse(fmt::format(
        "has a source of the type {}, and only files and commands can be read. Write its audio to files with "
        "Lhotse's CutSet.save_audios.",
        excerpt(type)));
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
  CutReader(cut, place, folder, corpus).read();
}

}  // namespace dtrain::convert
