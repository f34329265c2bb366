#include "speech_task.hpp"

#include <ATen/ATen.h>

#include <ranges>

#include "dtrain/metrics/error_rate.hpp"
#include "word_times.hpp"

namespace dtrain::tasks {
namespace {

constexpr int64_t kConformerStride = 4;
static_assert(models::Conformer::output_frames(100 * kConformerStride) == 100);

enum SpeechSum : uint8_t {
  kSpeechLoss,
  kSpeechTokens,
  kTooLong,
  kWordEdits,
  kWords,
  kCharacterEdits,
  kCharacters
};

}  // namespace

SpeechTask::SpeechTask(const TaskSetup& setup, bool gives_logits)
    : data_(setup.data),
      search_(setup.own.get<SearchConfig>()),
      gives_logits_(gives_logits),
      user_(data_.script ? std::make_unique<UserEncoder>(setup) : nullptr),
      input_(setup, user_model()) {
  search_.check();
  if (!user_) {
    at::Generator random = weight_generator(setup.seed);
    conformer_ = std::make_shared<models::Conformer>(setup.model.sizes(), input_.bins(),
                                                     gives_logits ? data_.target().ids + 1 : 0, random);
  } else if (gives_logits) {
    classes_ = {.blank = user_->model().tokens().pad, .offset = 0};
  }
}

torch::nn::Module& SpeechTask::model() {
  return user_ ? static_cast<torch::nn::Module&>(user_->model()) : *conformer_;
}

Batch SpeechTask::collate(const Samples& samples, const Collation& how) const {
  Batch batch = input_.read(samples, how);
  std::vector<Ids> targets;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const Sample sample = samples[i];
    targets.push_back(read_ids(sample, kTarget, Role::tokens, data_.target().ids));
    if (how.scored) batch.references.push_back(reference_text(sample, data_.target(), targets.back()));
    if (classes_.offset == 0) drop_blanks(sample, targets.back());
  }
  const int64_t longest = std::ssize(*std::ranges::max_element(targets, {}, &Ids::size));
  const at::Tensor labels = at::zeros({samples.size(), std::max<int64_t>(longest, 1)}, at::kLong);
  Ids& counts = batch.on_host.emplace_back();
  for (int64_t i = 0; i < samples.size(); ++i) {
    std::ranges::transform(targets[i], labels[i].data_ptr<int64_t>(),
                           [&](int64_t id) { return id + classes_.offset; });
    counts.push_back(std::ssize(targets[i]));
    batch.count += std::max<int64_t>(counts.back(), 1);
  }
  batch.tensors.push_back(labels);
  return batch;
}

Loss SpeechTask::loss(const Batch& batch, Dropout& dropout) {
  const Targets targets{.labels = batch.tensors.back(), .counts = batch.on_host.back()};
  return {.sum = losses(encode(batch, dropout), targets, dropout, /*training=*/true).sum()};
}

Sums SpeechTask::evaluate(const Batch& batch) {
  Dropout none;
  const Frames frames = encode(batch, none);
  const Targets targets{.labels = batch.tensors.back(), .counts = batch.on_host.back()};
  const std::vector<float> each = to_vector<float>(losses(frames, targets, none, /*training=*/false));
  Sums sums(most_sums());
  for (int64_t i = 0; i < batch.samples; ++i) {
    if (std::isinf(each[i])) {
      ++sums[kTooLong];
      continue;
    }
    sums[kSpeechLoss] += each[i];
    sums[kSpeechTokens] += static_cast<double>(std::max<int64_t>(targets.counts[i], 1));
  }
  if (batch.references.empty()) return sums;
  const std::vector<std::vector<Transcript>> found = transcribe(frames);
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string output = text_of(found[i].front());
    const metrics::EditCounts words = metrics::word_errors(output, batch.references[i]);
    const metrics::EditCounts characters = metrics::character_errors(output, batch.references[i]);
    sums[kWordEdits] += static_cast<double>(words.edits);
    sums[kWords] += static_cast<double>(words.reference_length);
    sums[kCharacterEdits] += static_cast<double>(characters.edits);
    sums[kCharacters] += static_cast<double>(characters.reference_length);
    if (batch.results != nullptr) {
      batch.results->push_back(metrics::transcript_errors(output, batch.references[i]));
    }
  }
  return sums;
}

Json SpeechTask::metrics(const Sums& sums, int64_t /*samples*/) const {
  return {{"loss", sums[kSpeechLoss] / sums[kSpeechTokens]},
          {"wer", metrics::error_rate(sums[kWordEdits], sums[kWords])},
          {"cer", metrics::error_rate(sums[kCharacterEdits], sums[kCharacters])},
          {"target_too_long", std::llround(sums[kTooLong])}};
}

Answers SpeechTask::predict(const Batch& batch) {
  Dropout none;
  const Frames frames = encode(batch, none);
  const std::vector<std::vector<Transcript>> found = transcribe(frames);
  Answers answers;
  for (size_t i = 0; i < found.size(); ++i) {
    const Transcript& best = found[i].front();
    // A user's encoder does not tell its stride, so its frames are taken to share the utterance evenly.
    const double seconds = input_.seconds(batch.on_host.front()[i]);
    const double stride = user_ ? seconds / static_cast<double>(std::max<int64_t>(frames.lengths[i], 1))
                                : input_.seconds(kConformerStride);
    answers.lines.push_back(text_of(best));
    Json& details = answers.details.emplace_back(
        Json{{"score", best.score},
             {"words", word_times(best, data_.target(), {.frame = stride, .utterance = seconds})}});
    if (search_.nbest == 1) continue;
    for (const Transcript& one : found[i] | std::views::take(search_.nbest)) {
      details["hypotheses"].push_back({{"text", text_of(one)}, {"score", one.score}});
    }
  }
  return answers;
}

NamedTensors SpeechTask::view(const Batch& batch) const {
  const std::vector<at::Tensor>& parts = batch.tensors;
  return {{"features", parts[AudioInput::kValues]},
          {"features_length", parts[AudioInput::kLengths]},
          {"labels", parts.back()}};
}

Json SpeechTask::conventions() const {
  Json json = {{"special_tokens", {{"blank", classes_.blank}}}, {"token_offset", classes_.offset}};
  json.update(input_.conventions());
  return json;
}

/// A vocabulary's unknown token may serve as the blank, since no transcript should have it.
void SpeechTask::drop_blanks(const Sample& sample, Ids& target) const {
  const std::optional<shards::Vocabulary>& vocabulary = data_.target().legend.vocabulary;
  const int64_t blank = classes_.blank;
  if (std::erase(target, blank) == 0 || (vocabulary && vocabulary->unknown_id() == blank)) return;
  throw InputError(
      "{} has the token id {}, which is CTC's blank. Give --model.pad_id {}, or another output of the model "
      "that no token has.",
      sample.place(), blank, data_.target().ids);
}

Frames SpeechTask::encode(const Batch& batch, Dropout& dropout) {
  if (!user_) {
    return {.values = conformer_->forward(batch.tensors[AudioInput::kValues],
                                          batch.tensors[AudioInput::kLengths], dropout),
            .lengths = c10::fmap(batch.on_host.front(), models::Conformer::output_frames)};
  }
  if (!gives_logits_) return user_->forward(batch, dropout, 1, "task transducer needs frames");
  return user_->forward(batch, dropout, std::max(data_.target().ids, classes_.blank + 1),
                        "task ctc needs logits");
}

std::vector<std::vector<Transcript>> SpeechTask::transcribe(const Frames& frames) {
  std::vector<std::vector<Transcript>> found = search(frames, search_.beam);
  for (Transcript& one : found | std::views::join) {
    for (int64_t& id : one.tokens) id -= classes_.offset;
  }
  return found;
}

std::string SpeechTask::text_of(const Transcript& transcript) const {
  // A model that emits characters may emit leading, trailing or repeated spaces, which are dropped.
  const std::string text = detokenize(data_.target(), transcript.tokens);
  std::string line;
  for (const std::string_view word : split(text, " ")) line.append(line.empty() ? "" : " ").append(word);
  return line;
}

TaskKind speech_task_kind(std::string name, std::unique_ptr<Task> (*make)(const TaskSetup&)) {
  return {.name = std::move(name),
          .input = Role::frames,
          .target = Role::tokens,
          .models = {"conformer"},
          .metrics = {{"wer", false}, {"cer", false}, {"loss", false}},
          .make = make,
          .keys = {config::keys_of<SearchConfig>},
          .loss_unit = "target token",
          .has_beam_search = true};
}

}  // namespace dtrain::tasks
