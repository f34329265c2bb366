#include "word_times.hpp"

#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

/// Whether a token's text has a space at either end, or is nothing else.
struct Spacing {
  bool before = true;
  bool after = true;
  bool only = false;
};

Spacing spacing_of(int64_t id, const std::optional<shards::Vocabulary>& vocabulary) {
  if (!vocabulary || vocabulary->kind() == "word") return {};
  if (id >= vocabulary->size()) return {.before = false, .after = false};
  const std::string_view space = vocabulary->kind() == "char" ? " " : "▁";
  const std::string& text = vocabulary->tokens()[id];
  return {.before = text.starts_with(space), .after = text.ends_with(space), .only = text == space};
}

}  // namespace

Json word_times(const Transcript& transcript, const FieldSpec& target, SpeechDurations durations) {
  const auto seconds = [&](int64_t frame) {
    return std::round(std::min(static_cast<double>(frame) * durations.frame, durations.utterance) * 1000) /
           1000;
  };
  Json words = Json::array();
  Ids tokens;
  Range frames;
  const auto finish_word = [&] {
    const std::string text = detokenize(target, std::exchange(tokens, {}));
    for (const std::string_view word : split(text, " ")) {
      words.push_back({{"word", word}, {"start", seconds(frames.begin)}, {"end", seconds(frames.end)}});
    }
  };
  for (size_t i = 0; i < transcript.tokens.size(); ++i) {
    const Spacing spacing = spacing_of(transcript.tokens[i], target.legend.vocabulary);
    if (spacing.before) finish_word();
    if (spacing.only) continue;
    if (tokens.empty()) frames.begin = transcript.frames[i].begin;
    frames.end = transcript.frames[i].end;
    tokens.push_back(transcript.tokens[i]);
    if (spacing.after) finish_word();
  }
  finish_word();
  return words;
}

}  // namespace dtrain::tasks
