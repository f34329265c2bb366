#include <ATen/ATen.h>

#include "dtrain/audio/features.hpp"
#include "dtrain/loader/audio_features.hpp"
#include "dtrain/metrics/error_rate.hpp"
#include "dtrain/models/conformer.hpp"
#include "tasks/built_in.hpp"
#include "tasks/conversions.hpp"

namespace dtrain::tasks {
namespace {

/// The model's id 0 is the CTC blank, so every token id of the data is shifted up by 1.
constexpr int64_t kBlank = 0;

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
    at::Generator random = weight_generator(setup.seed);
    model_ = std::make_shared<models::Conformer>(setup.model.sizes(), bins_, data_.target().ids + 1, random);
  }

  [[nodiscard]] torch::nn::Module& model() override { return *model_; }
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
      if (how.epoch && augment_.has_spec_augment()) keys.push_back(how.epoch->with(sample.position));
    }
    Batch batch = collate_features(inputs, how, keys);
    batch.references = std::move(references);
    const int64_t longest = std::ssize(*std::ranges::max_element(targets, {}, &Ids::size));
    const at::Tensor labels = at::zeros({samples.size(), std::max<int64_t>(longest, 1)}, at::kLong);
    Ids& counts = batch.on_host.emplace_back();
    for (int64_t i = 0; i < samples.size(); ++i) {
      std::ranges::transform(targets[i], labels[i].data_ptr<int64_t>(), [](int64_t id) { return id + 1; });
      counts.push_back(std::ssize(targets[i]));
      batch.count += std::max<int64_t>(counts.back(), 1);
    }
    batch.tensors.push_back(labels);
    return batch;
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return {.sum = losses(logits_of(batch, dropout), batch, /*zero_infinity=*/true).sum()};
  }

  Sums evaluate(const Batch& batch) override {
    Dropout none;
    const at::Tensor logits = logits_of(batch, none);
    const at::Tensor each = losses(logits, batch, /*zero_infinity=*/false).cpu();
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
    const std::vector<std::string> outputs = transcribe(logits, batch);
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
    const std::optional<shards::FeatureSettings>& settings = data_.input().legend.features;
    if (!settings) {
      throw InputError(
          "{} cannot be transcribed: this model's features were not made by dtrain-shard audio, so it is not "
          "known how to make them. Give features in HDF5.",
          excerpt(text));
    }
    const std::vector<float> features = audio::read_features(text, settings->sample_rate, settings->mel_bins);
    return value_of(ElementType::float32, features);
  }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    return collate_features(c10::fmap(samples, [](const Inputs& one) { return one.at(kInput); }), {}, {});
  }

  Answers predict(const Batch& batch) override {
    Dropout none;
    return {.lines = transcribe(logits_of(batch, none), batch)};
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    const std::vector<at::Tensor>& parts = batch.tensors;
    return {{"features", parts[kFeatures]}, {"features_length", parts[kFrames]}, {"labels", parts[kLabels]}};
  }

  [[nodiscard]] Json conventions() const override {
    return {{"special_tokens", {{"blank", kBlank}}},
            {"token_offset", 1},
            {"normalize", normalize_ ? "utterance" : "none"}};
  }

 private:
  enum Part : uint8_t { kFeatures, kFrames, kLabels };
  /// The lengths that LibTorch's CTC loss takes on the host.
  enum HostPart : uint8_t { kOutputFrames, kLabelCounts };
  enum Sum : uint8_t { kLoss, kTokens, kTooLong, kWordEdits, kWords, kCharacterEdits, kCharacters };

  /// Makes a batch without targets. If `keys` has a random key for each input, SpecAugment is applied.
  [[nodiscard]] Batch collate_features(std::span<const Value> inputs, const Collation& how,
                                       std::span<const RandomKey> keys) const {
    Ids frames;
    Ids output_lengths;
    for (const Value& input : inputs) {
      frames.push_back(std::max<int64_t>(input.size() / bins_, 1));
      output_lengths.push_back(models::Conformer::output_frames(frames.back()));
    }
    const int64_t padded_frames = how.padded_length(std::ranges::max(frames));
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

  at::Tensor logits_of(const Batch& batch, Dropout& dropout) {
    return model_->forward(batch.tensors[kFeatures], batch.tensors[kFrames], dropout);
  }

  /// Each sample's loss. A target too long for its frames gives infinity, or 0 with `zero_infinity`.
  static at::Tensor losses(const at::Tensor& logits, const Batch& batch, bool zero_infinity) {
    // The backward pass of CUDA's CTC loss is not deterministic, so a reproducible run uses the CPU's.
    const c10::Device where = at::globalContext().deterministicAlgorithms() ? at::kCPU : logits.device();
    return at::ctc_loss(logits.log_softmax(2).transpose(0, 1).to(where), batch.tensors[kLabels].to(where),
                        batch.on_host[kOutputFrames], batch.on_host[kLabelCounts], kBlank,
                        at::Reduction::None, zero_infinity)
        .to(logits.device());
  }

  /// Greedy decoding: takes each frame's likeliest token, merges repeats and drops blanks.
  [[nodiscard]] std::vector<std::string> transcribe(const at::Tensor& logits, const Batch& batch) const {
    const Ids likeliest = to_vector(logits.argmax(2));
    std::vector<std::string> lines;
    for (int64_t i = 0; i < batch.samples; ++i) {
      Ids ids;
      int64_t before = kBlank;
      for (const int64_t id :
           std::span(likeliest).subspan(i * logits.size(1), batch.on_host[kOutputFrames][i])) {
        if (std::exchange(before, id) != id && id != kBlank) ids.push_back(id - 1);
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
  std::shared_ptr<models::Conformer> model_;
};

bool ctc_target_fits(const Sample& sample) {
  const int64_t frames = sample.shard->length(kInput, sample.index);
  // Most samples have enough frames for any target of that length, so their tokens need not be read.
  return 2 * sample.shard->length(kTarget, sample.index) <= models::Conformer::output_frames(frames) ||
         target_fits_frames(read_ids(sample, kTarget, Role::tokens, kMaxIds), frames);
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
          .loss_unit = "target token"};
}

}  // namespace dtrain::tasks
