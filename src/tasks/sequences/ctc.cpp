#include <ATen/ATen.h>

#include "dtrain/core/units.hpp"
#include "dtrain/loader/audio_features.hpp"
#include "dtrain/metrics/error_rate.hpp"
#include "dtrain/models/conformer.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

/// CTC needs an output frame for each token, and one more for a blank between two equal tokens.
bool target_fits_frames(std::span<const int64_t> target, int64_t frames) {
  int64_t needed = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) needed += target[i] == target[i - 1] ? 1 : 0;
  return needed <= models::Conformer::output_frames(std::max<int64_t>(frames, 1));
}

class Ctc final : public Task {
 public:
  explicit Ctc(const TaskSetup& setup)
      : data_(setup.data),
        augment_(setup.augment),
        normalize_(setup.normalize),
        bins_(data_.input().layout.shape.back()) {
    if (data_.script) {
      user_ = setup.load_user_model();
      user_->take_in_order(std::array{models::InputForm{.name = data_.input().name, .is_ragged = true}});
      blank_ = user_->tokens().pad;
      offset_ = 0;
    } else {
      at::Generator random = weight_generator(setup.seed);
      conformer_ =
          std::make_shared<models::Conformer>(setup.model.sizes(), bins_, data_.target().ids + 1, random);
    }
  }

  [[nodiscard]] torch::nn::Module& model() override {
    return user_ ? static_cast<torch::nn::Module&>(*user_) : *conformer_;
  }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return "LibTorch's CTC loss reads the lengths on the host";
  }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    std::vector<Value> inputs;
    std::vector<Ids> targets;
    std::vector<std::string> references;
    std::vector<RandomKey> keys;
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Sample sample = samples[i];
      inputs.push_back(sample.read(kInput));
      targets.push_back(read_ids(sample, kTarget, Role::tokens, data_.target().ids));
      if (how.scored) references.push_back(reference_text(sample, data_.target(), targets.back()));
      if (user_) drop_blanks(sample, targets.back());
      if (how.epoch && augment_.has_spec_augment()) keys.push_back(how.epoch->with(sample.position));
    }
    Batch batch = collate_features(inputs, how, keys);
    batch.references = std::move(references);
    const int64_t longest = std::ssize(*std::ranges::max_element(targets, {}, &Ids::size));
    const at::Tensor labels = at::zeros({samples.size(), std::max<int64_t>(longest, 1)}, at::kLong);
    Ids& counts = batch.on_host.emplace_back();
    for (int64_t i = 0; i < samples.size(); ++i) {
      std::ranges::transform(targets[i], labels[i].data_ptr<int64_t>(),
                             [&](int64_t id) { return id + offset_; });
      counts.push_back(std::ssize(targets[i]));
      batch.count += std::max<int64_t>(counts.back(), 1);
    }
    batch.tensors.push_back(labels);
    return batch;
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return {.sum = losses(frames_of(batch, dropout), batch, /*zero_infinity=*/true).sum()};
  }

  Sums evaluate(const Batch& batch) override {
    Dropout none;
    const Frames frames = frames_of(batch, none);
    const at::Tensor each = losses(frames, batch, /*zero_infinity=*/false).cpu();
    Sums sums(most_sums());
    for (int64_t i = 0; i < batch.samples; ++i) {
      const float sample_loss = each.const_data_ptr<float>()[i];
      if (std::isinf(sample_loss)) {
        ++sums[kTooLong];
        continue;
      }
      sums[kLoss] += sample_loss;
      sums[kTokens] += static_cast<double>(std::max<int64_t>(batch.on_host[kLabelCounts][i], 1));
    }
    if (batch.references.empty()) return sums;
    const std::vector<std::string> outputs = transcribe(frames);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const metrics::EditCounts words = metrics::word_errors(outputs[i], batch.references[i]);
      const metrics::EditCounts characters = metrics::character_errors(outputs[i], batch.references[i]);
      sums[kWordEdits] += static_cast<double>(words.edits);
      sums[kWords] += static_cast<double>(words.reference_length);
      sums[kCharacterEdits] += static_cast<double>(characters.edits);
      sums[kCharacters] += static_cast<double>(characters.reference_length);
    }
    return sums;
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t /*samples*/) const override {
    return {{"loss", sums[kLoss] / sums[kTokens]},
            {"wer", metrics::error_rate(sums[kWordEdits], sums[kWords])},
            {"cer", metrics::error_rate(sums[kCharacterEdits], sums[kCharacters])},
            {"target_too_long", std::llround(sums[kTooLong])}};
  }

  [[nodiscard]] Value parse_input(std::string_view text) const override {
    return read_audio(text, data_.input());
  }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    return collate_features(c10::fmap(samples, [](const Inputs& one) { return one.at(kInput); }), {}, {});
  }

  Answers predict(const Batch& batch) override {
    Dropout none;
    return {.lines = transcribe(frames_of(batch, none))};
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    const std::vector<at::Tensor>& parts = batch.tensors;
    return {{"features", parts[kFeatures]}, {"features_length", parts[kFrames]}, {"labels", parts[kLabels]}};
  }

  [[nodiscard]] Json conventions() const override {
    return {{"special_tokens", {{"blank", blank_}}},
            {"token_offset", offset_},
            {"normalize", normalize_ ? "utterance" : "none"}};
  }

 private:
  enum Part : uint8_t { kFeatures, kFrames, kLabels };
  /// The lengths that LibTorch's CTC loss takes on the host.
  enum HostPart : uint8_t { kOutputFrames, kLabelCounts };
  enum Sum : uint8_t { kLoss, kTokens, kTooLong, kWordEdits, kWords, kCharacterEdits, kCharacters };

  /// The model's fp32 logits, [batch, frames, ids], and each sample's number of frames.
  struct Frames {
    at::Tensor logits;
    Ids lengths;
  };

  /// A vocabulary's unknown token may serve as the blank, since no transcript should have it.
  void drop_blanks(const Sample& sample, Ids& target) const {
    const std::optional<shards::Vocabulary>& vocabulary = data_.target().legend.vocabulary;
    if (std::erase(target, blank_) == 0 || (vocabulary && vocabulary->unknown_id() == blank_)) return;
    throw InputError(
        "{} has the token id {}, which is CTC's blank. Give --model.pad_id {}, or another output of the "
        "model that no token has.",
        sample.place(), blank_, data_.target().ids);
  }

  /// Makes a batch without targets. If `keys` has a random key for each input, SpecAugment is applied.
  [[nodiscard]] Batch collate_features(std::span<const Value> inputs, const Collation& how,
                                       std::span<const RandomKey> keys) const {
    Ids frames;
    Ids output_lengths;
    for (const Value& input : inputs) {
      frames.push_back(std::max<int64_t>(input.size() / bins_, 1));
      output_lengths.push_back(models::Conformer::output_frames(frames.back()));
    }
    const int64_t longest = std::ranges::max(frames);
    const int64_t padded_frames = user_ && user_->pads_to_longest() ? longest : how.padded_length(longest);
    const at::Tensor features = how.empty({std::ssize(inputs), padded_frames, bins_}, at::kFloat);
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const std::span<float> row(features.data_ptr<float>() + (i * padded_frames * bins_),
                                 padded_frames * bins_);
      const std::span<float> unpadded = row.first(inputs[i].size());
      convert_elements(inputs[i].element, inputs[i].bytes, unpadded);
      std::ranges::fill(row.subspan(unpadded.size()), 0);
      if (normalize_) loader::normalize_features(unpadded, bins_);
      if (!keys.empty()) loader::spec_augment(unpadded, bins_, augment_, keys[i]);
    }
    return {.samples = std::ssize(inputs),
            .tensors = {features, at::tensor(frames)},
            .on_host = {output_lengths}};
  }

  Frames frames_of(const Batch& batch, Dropout& dropout) {
    const at::Tensor& features = batch.tensors[kFeatures];
    const at::Tensor& given = batch.tensors[kFrames];
    if (!user_) {
      return {.logits = conformer_->forward(features, given, dropout),
              .lengths = batch.on_host[kOutputFrames]};
    }
    const std::array inputs = {
        models::ModelInput{.name = data_.input().name, .values = features, .lengths = given}};
    const models::ModelOutput output = user_->forward(inputs, dropout, /*reusable=*/nullptr);
    const at::Tensor logits = output.values();
    const int64_t ids = std::max(data_.target().ids, blank_ + 1);
    if (logits.dim() == 3 && logits.size(0) == batch.samples && logits.size(2) >= ids &&
        logits.is_floating_point()) {
      const at::Tensor lengths =
          output.lengths.defined() || logits.size(1) != features.size(1) ? output.lengths : given;
      if (lengths.defined() && lengths.sizes() == given.sizes()) {
        Frames frames{.logits = logits.to(at::kFloat),
                      .lengths = to_vector(lengths.to(at::kLong).clamp_min(0))};
        if (std::ranges::max(frames.lengths) <= logits.size(1)) return frames;
      }
    }
    throw InputError(
        "{} returned {} for features of shape {}, but task ctc needs logits of shape [batch, frames, {} or "
        "more], and then each "
        "sample's number of frames, which is at most that axis's size. Return both.",
        user_->file(), shape_text(logits.sizes()), shape_text(features.sizes()), ids);
  }

  /// Each sample's loss. A target too long for its frames gives infinity, or 0 with `zero_infinity`.
  [[nodiscard]] at::Tensor losses(const Frames& frames, const Batch& batch, bool zero_infinity) const {
    const at::Tensor& logits = frames.logits;
    // The backward pass of CUDA's CTC loss is not deterministic, so a reproducible run uses the CPU's.
    const c10::Device where = at::globalContext().deterministicAlgorithms() ? at::kCPU : logits.device();
    return at::ctc_loss(logits.log_softmax(2).transpose(0, 1).to(where), batch.tensors[kLabels].to(where),
                        frames.lengths, batch.on_host[kLabelCounts], blank_, at::Reduction::None,
                        zero_infinity)
        .to(logits.device());
  }

  /// Greedy decoding: takes each frame's likeliest token, merges repeats and drops blanks.
  [[nodiscard]] std::vector<std::string> transcribe(const Frames& frames) const {
    const at::Tensor& logits = frames.logits;
    const Ids likeliest = to_vector(logits.argmax(2));
    std::vector<std::string> lines;
    for (int64_t i = 0; i < logits.size(0); ++i) {
      Ids ids;
      int64_t before = blank_;
      for (const int64_t id : std::span(likeliest).subspan(i * logits.size(1), frames.lengths[i])) {
        if (std::exchange(before, id) != id && id != blank_) ids.push_back(id - offset_);
      }
      std::string& line = lines.emplace_back();
      // A model that emits characters may emit leading, trailing or repeated spaces, which are dropped.
      const std::string text = detokenize(data_.target(), ids);
      for (const std::string_view word : split(text, " ")) line.append(line.empty() ? "" : " ").append(word);
    }
    return lines;
  }

  DataSpec data_;
  loader::AugmentConfig augment_;
  bool normalize_;
  int64_t bins_;
  /// One of the two models is set. The Conformer's id 0 is the blank, so the data's ids are shifted up for
  /// it.
  std::shared_ptr<models::Conformer> conformer_;
  std::shared_ptr<models::UserModel> user_;
  int64_t blank_ = 0;
  int64_t offset_ = 1;
};

bool ctc_target_fits(const Sample& sample) {
  const int64_t frames = sample.shard->length(kInput, sample.index);
  // Most samples have enough frames for any target of that length, so their tokens need not be read.
  return 2 * sample.shard->length(kTarget, sample.index) <= models::Conformer::output_frames(frames) ||
         target_fits_frames(read_ids(sample, kTarget, Role::tokens, kMaxIds), frames);
}

/// Only the Conformer's number of frames is known before it runs.
void adapt_ctc(TaskKind& kind, const TaskSetup& setup, bool /*training*/) {
  if (!setup.model.file.empty()) kind.target_fits = nullptr;
}

}  // namespace

TaskKind ctc_task() {
  return {.name = "ctc",
          .input = Role::frames,
          .target = Role::tokens,
          .models = {"conformer"},
          .metrics = {{"wer", false}, {"cer", false}, {"loss", false}},
          .make = make_task<Ctc>,
          .target_fits = ctc_target_fits,
          .adapt = adapt_ctc,
          .loss_unit = "target token"};
}

}  // namespace dtrain::tasks
