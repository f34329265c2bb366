#include "translator.hpp"

#include <ATen/ATen.h>

#include "dtrain/models/transformer.hpp"

namespace dtrain::tasks {
namespace {

bool ties_both_sides(const TaskSetup& setup) {
  return setup.model.own.get<models::TransformerConfig>().tie == "all";
}

at::Tensor indices_beside(const at::Tensor& tensor, const Ids& indices) {
  return at::tensor(indices).to(tensor.device());
}

class CachedDecoding final : public Translator::Decoding {
 public:
  CachedDecoding(models::Transformer& model, const Translator::Source& source)
      : model_(model), cache_(model.begin_decoding(source.memory, source.lengths)) {}

  at::Tensor next(const at::Tensor& tokens) override { return model_.decode_next(cache_, tokens); }

  void keep(const Ids& sentences, const Ids& parents) override {
    const at::Tensor lengths = cache_.source_mask.lengths;
    const bool some_finished = std::ssize(sentences) < lengths.size(0);
    if (some_finished) cache_.keep_sentences(indices_beside(lengths, sentences));
    if (some_finished || parents.size() > sentences.size() ||
        cache_.output.front().size(0) > lengths.size(0)) {
      cache_.keep_hypotheses(indices_beside(lengths, parents));
    }
  }

 private:
  models::Transformer& model_;
  models::Transformer::KvCache cache_;
};

class BuiltInTranslator final : public Translator {
 public:
  explicit BuiltInTranslator(const TaskSetup& setup) {
    const DataSpec& data = setup.data;
    if (ties_both_sides(setup) && data.input().legend.vocabulary != data.target().legend.vocabulary) {
      throw InputError(
          "model.tie all needs one vocabulary for both sides, but the data has two. Shard it with --joint "
          "true, or give --model.tie output.");
    }
    const models::Transformer::Vocabularies sizes{.source_tokens = data.input().ids + kSpecials,
                                                  .target_tokens = data.target().ids + kSpecials};
    at::Generator random = weight_generator(setup.seed);
    model_ = std::make_shared<models::Transformer>(setup.model.sizes(), sizes, random);
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }
  [[nodiscard]] Conventions conventions() const override {
    return {.pad = kPad,
            .start = kStart,
            .end = kEnd,
            .offset = kSpecials,
            .ignored = kPad,
            .outputs = {.begin = kEnd, .end = INT64_MAX}};
  }

  void encode(Source& source, Dropout& dropout) override {
    source.memory = model_->encode({.tokens = source.tokens, .lengths = source.lengths}, dropout);
  }

  at::Tensor loss(const Source& source, const at::Tensor& prefix, const ops::Labels& labels,
                  Dropout& dropout) override {
    return model_->loss(source.memory, source.lengths, prefix, labels, dropout);
  }

  std::unique_ptr<Decoding> begin_decoding(const Source& source) override {
    return std::make_unique<CachedDecoding>(*model_, source);
  }

 private:
  /// The model's first ids are these three special tokens, so the data's ids are shifted up by kSpecials.
  enum Special : uint8_t { kPad, kStart, kEnd, kSpecials };

  std::shared_ptr<models::Transformer> model_;
};

/// A user's model has no cache of keys and values, so it decodes each hypothesis anew at every step.
class RepeatedDecoding final : public Translator::Decoding {
 public:
  RepeatedDecoding(models::UserModel& model, const Translator::Source& source)
      : model_(model),
        source_{.values = source.tokens, .lengths = source.lengths},
        prefix_(source.tokens.narrow(1, 0, 0)),
        sentences_(source.lengths.size(0)),
        longest_(model.length_limit(1).longest) {}

  at::Tensor next(const at::Tensor& tokens) override {
    prefix_ = at::cat({prefix_, tokens.unsqueeze(1)}, 1);
    // A model with no more positions sees only the latest tokens.
    if (prefix_.size(1) > longest_) prefix_ = prefix_.slice(1, -longest_);
    const at::Tensor lengths = at::full_like(tokens, prefix_.size(1));
    Dropout none;
    const std::array inputs = {source_, models::ModelInput{.values = prefix_, .lengths = lengths}};
    const models::ModelOutput output = model_.forward(inputs, none, &reusable_);
    check_token_logits(model_, output, prefix_, 1);
    return output.at_positions(lengths - 1).log_softmax(1);
  }

  void keep(const Ids& sentences, const Ids& parents) override {
    const at::Tensor rows = indices_beside(prefix_, parents);
    const bool has_same_sources =
        std::ssize(sentences) == sentences_ && std::ssize(parents) == prefix_.size(0);
    prefix_ = prefix_.index_select(0, rows);
    if (has_same_sources) return;
    sentences_ = std::ssize(sentences);
    source_ = {.values = source_.values.index_select(0, rows),
               .lengths = source_.lengths.index_select(0, rows)};
    reusable_ = {};
  }

 private:
  models::UserModel& model_;
  /// The source of each hypothesis.
  models::ModelInput source_;
  at::Tensor prefix_;
  int64_t sentences_;
  int64_t longest_;
  models::Reusable reusable_;
};

class UserTranslator final : public Translator {
 public:
  explicit UserTranslator(const TaskSetup& setup) : data_(setup.data), model_(setup.load_user_model()) {
    model_->take_in_order(std::array{models::InputForm{.name = data_.input().name, .is_ragged = true},
                                     models::InputForm{.name = "decoder_input_ids", .is_ragged = true}});
    const auto& [pad, start, end] = model_->tokens();
    if (!start || !end) {
      throw InputError(
          "{} does not say which tokens begin and end its outputs. Give --model.start_id and --model.end_id, "
          "with ids that the "
          "model knows and that no other token has.",
          model_->file());
    }
    check_knows_ids(*model_, 0, data_.input(), std::array{pad, *end});
    check_knows_ids(*model_, 1, data_.target(), std::array{pad, *start, *end});
    const int64_t with_text =
        data_.target().legend.vocabulary ? std::max(data_.target().ids, *end + 1) : INT64_MAX;
    ids_ = {.pad = pad,
            .start = *start,
            .end = *end,
            .ignored = kIgnoredLabel,
            .outputs = {.end = with_text},
            .pads_to_longest = model_->pads_to_longest()};
  }

  [[nodiscard]] torch::nn::Module& module() override { return *model_; }
  [[nodiscard]] Conventions conventions() const override { return ids_; }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return model_->capture_obstacle();
  }
  void check_new_model() const override { check_is_causal(*model_, data_.fields); }

  void widen_ids(DataSpec& data) const override {
    widen_to_model(data.fields[kInput], {model_->known_ids(0)});
    widen_to_model(data.fields[kTarget], {model_->known_ids(1), model_->output_width()});
  }

  at::Tensor loss(const Source& source, const at::Tensor& prefix, const ops::Labels& labels,
                  Dropout& dropout) override {
    const std::array inputs = {
        models::ModelInput{.name = data_.input().name, .values = source.tokens, .lengths = source.lengths},
        models::ModelInput{
            .name = data_.target().name, .values = prefix, .lengths = (labels.ids != labels.ignored).sum(1)}};
    const models::ModelOutput output = model_->forward(inputs, dropout, /*reusable=*/nullptr);
    check_token_logits(*model_, output, prefix, std::max(data_.target().ids, ids_.end + 1));
    return output.cross_entropy(labels);
  }

  std::unique_ptr<Decoding> begin_decoding(const Source& source) override {
    return std::make_unique<RepeatedDecoding>(*model_, source);
  }

 private:
  DataSpec data_;
  std::shared_ptr<models::UserModel> model_;
  Conventions ids_;
};

}  // namespace

std::unique_ptr<Translator> make_translator(const TaskSetup& setup) {
  if (setup.data.script) return std::make_unique<UserTranslator>(setup);
  return std::make_unique<BuiltInTranslator>(setup);
}

void widen_tied_ids(TaskSetup& setup) {
  DataSpec& data = setup.data;
  if (!ties_both_sides(setup) || data.input().legend.size() + data.target().legend.size() > 0) return;
  data.fields[kInput].ids = data.fields[kTarget].ids = std::max(data.input().ids, data.target().ids);
}

}  // namespace dtrain::tasks
