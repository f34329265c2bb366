#include "corpus.hpp"

namespace dtrain::convert {

Recording Corpus::command(std::string_view written, const std::string& place) const {
  if (trim(written).empty()) throw InputError("{}: the command is empty. Correct it.", place);
  if (!options.allow_commands) {
    throw InputError(
        "{}: the audio comes from the shell command {}. If you trust this manifest to run programs as you, "
        "give --allow-commands.",
        place, excerpt(written));
  }
  return {.command = std::string(written)};
}

void Corpus::check_times(Utterance& utterance) {
  constexpr double kLatestSecond = 1e7;
  const double latest = utterance.times_are_samples ? 1e4 * kLatestSecond : kLatestSecond;
  const double end = utterance.end.value_or(latest);
  if (utterance.cuts_to_stated_seconds && utterance.stated_seconds > latest) {
    utterance.cuts_to_stated_seconds = false;
  }
  if (!(utterance.start >= 0 && utterance.start <= end && end <= latest)) {
    throw InputError("{}: the segment runs from {} s to {}. Give times in order, from 0 to {} seconds.",
                     utterance.place, utterance.start, utterance.end ? fmt::format("{} s", end) : "the end",
                     with_commas(static_cast<int64_t>(kLatestSecond)));
  }
}

void Corpus::add(Utterance utterance) {
  if (!options.is_noise && lower_case(trim(utterance.text)) == "ignore_time_segment_in_scoring") {
    return warnings.add("Left out {} that the corpus marks as not to be scored", "segment", utterance.place);
  }
  check_times(utterance);
  // A table cell or JSON string may hold line breaks or padding, but a transcript must be one line.
  std::ranges::replace_if(utterance.text, [](char c) { return c == '\n' || c == '\r' || c == '\0'; }, ' ');
  utterance.text = std::string(trim(utterance.text));
  if (utterance.text.empty() && !options.is_noise) {
    warnings.add("Kept {} with an empty transcript", "utterance", utterance.place);
  }
  utterances.push_back(std::move(utterance));
  context.progress().advance();
}

void Corpus::try_utterance(const std::function<void()>& work) const {
  try {
    work();
  } catch (const UnclearManifestError&) {
    throw;
  } catch (const InputError& error) {
    context.reject_sample(error.what());
  }
}

bool has_audio_extension(const fs::path& file) {
  return std::ranges::count(split(".flac .wav .sph .ogg .opus .mp3 .m4a", " "),
                            lower_case(file.extension().string())) > 0;
}

double parse_seconds(std::string_view text, std::string_view what, const std::string& place) {
  const std::optional<double> seconds = parse_real(text);
  if (!seconds) {
    throw InputError("{}: the {} is {}. Give a number of seconds, as in 1.5.", place, what, excerpt(text));
  }
  return *seconds;
}

}  // namespace dtrain::convert
