#include <ATen/ATen.h>

#include "dtrain/models/transformer.hpp"
#include "tasks/built_in.hpp"
#include "token_rows.hpp"

namespace dtrain::tasks {
namespace {

struct ContinuationConfig {
  int64_t max_new_tokens = 50;

  void declare(config::Keys& keys) {
    keys.add("decode.max_new_tokens", max_new_tokens, "the most tokens that lm adds to a prompt")
        .between(1, 1 << 16)
        .resume(config::OnResume::free);
  }
};

/// The greedy continuation of some prompts, each of which ends at the end token or at its limit.
class Continuations {
 public:
  Continuations(std::vector<Ids> prompts, int64_t max_new_tokens, std::optional<int64_t> end)
      : rows_(std::move(prompts)), end_(end) {
    for (const Ids& row : rows_) limits_.push_back(row.empty() ? 0 : std::ssize(row) + max_new_tokens);
  }

  [[nodiscard]] const std::vector<Ids>& rows() const { return rows_; }
  [[nodiscard]] Ids open() const {
    Ids indices;
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      if (std::ssize(rows_[i]) < limits_[i]) indices.push_back(i);
    }
    return indices;
  }

  void add(int64_t row, int64_t token) {
    if (token == end_) {
      limits_[row] = 0;
    } else {
      rows_[row].push_back(token);
    }
  }

 private:
  std::vector<Ids> rows_;
  Ids limits_;
  std::optional<int64_t> end_;
};

/// The task `lm`: each token is predicted from those before it.
class LanguageModelling final : public Task {
 public:
  explicit LanguageModelling(const TaskSetup& setup)
      : field_(setup.data.input()),
        smoothing_(setup.loss.label_smoothing),
        max_new_tokens_(setup.own.get<ContinuationConfig>().max_new_tokens) {
    if (setup.data.script) {
      user_ = setup.load_user_model();
      user_->take_in_order(forms_of(setup.data, setup.data.all()));
      pad_ = user_->tokens().pad;
      end_ = user_->tokens().end;
      check_knows_ids(*user_, 0, field_, std::array{pad_});
      return;
    }
    if (field_.layout.ragged && field_.legend.vocabulary) end_ = boundary_ = field_.ids;
    at::Generator random = weight_generator(setup.seed);
    const models::Transformer::Vocabularies sizes{.target_tokens = field_.ids + (boundary_ ? 1 : 0)};
    transformer_ = std::make_shared<models::Transformer>(setup.model.sizes(), sizes, random);
  }

  [[nodiscard]] torch::nn::Module& model() override {
    return user_ ? static_cast<torch::nn::Module&>(*user_) : *transformer_;
  }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return user_ ? user_->capture_obstacle() : std::nullopt;
  }
  void check_new_model() const override {
    if (user_) check_is_causal(*user_, std::span(&field_, 1));
  }
  void widen_ids(DataSpec& data) const override {
    if (user_) widen_to_model(data.fields[kInput], {user_->known_ids(0), user_->output_width()});
  }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    std::vector<Ids> rows;
    std::vector<Ids> labels;
    int64_t count = 0;
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Ids& row = rows.emplace_back(begun(read_ids(samples[i], kInput, Role::tokens, field_.ids)));
      Ids& next = labels.emplace_back(row.begin() + (row.empty() ? 0 : 1), row.end());
      if (boundary_) next.push_back(*boundary_);
      count += std::ssize(next);
    }
    const int64_t longest = std::max<int64_t>(longest_row(rows), 1);
    const int64_t width =
        field_.layout.ragged && !(user_ && user_->pads_to_longest()) ? how.padded_length(longest) : longest;
    return {.samples = samples.size(),
            .count = count,
            .tensors = {pad_rows(rows, width, pad_), row_lengths(rows).clamp_min_(1),
                        pad_rows(labels, width, kIgnoredLabel)}};
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return {.sum = summed_loss(batch, smoothing_, dropout)};
  }

  Sums evaluate(const Batch& batch) override {
    for (int64_t i = 0; batch.results != nullptr && i < batch.samples; ++i) {
      batch.results->push_back(result_of(batch, i));
    }
    Dropout none;
    return {summed_loss(batch, /*smoothing=*/0, none).item<double>(), static_cast<double>(batch.count)};
  }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t /*samples*/) const override {
    return {{"loss", sums[0] / sums[1]},
            {"perplexity", std::exp(sums[0] / sums[1])},
            {"tokens", std::llround(sums[1])}};
  }

  [[nodiscard]] Value parse_input(std::string_view text) const override { return parse_tokens(text, field_); }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    const std::vector<Ids> prompts =
        c10::fmap(input_ids(samples), [&](const Ids& row) { return begun(row); });
    return {.samples = std::ssize(samples), .tensors = {row_lengths(prompts)}, .on_host = prompts};
  }

  Answers predict(const Batch& batch) override {
    Continuations texts(batch.on_host, max_new_tokens_, end_);
    const c10::Device device = batch.tensors.front().device();
    user_ ? continue_anew(texts, device) : continue_with_cache(texts, device);
    // The boundary is no id of the vocabulary, and so has no text.
    return {.lines = c10::fmap(texts.rows(), [&](const Ids& row) { return detokenize(field_, row); })};
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    return {{"tokens", batch.tensors[kTokens]},
            {"tokens_length", batch.tensors[kLengths]},
            {"labels", batch.tensors[kLabels]}};
  }

  [[nodiscard]] Json conventions() const override {
    Json special = Json::object();
    if (boundary_) special["start"] = *boundary_;
    if (end_) special["end"] = *end_;
    return {{"special_tokens", special}, {"token_offset", 0}};
  }

 private:
  enum Part : uint8_t { kTokens, kLengths, kLabels };

  [[nodiscard]] Ids begun(Ids row) const {
    if (boundary_) row.insert(row.begin(), *boundary_);
    return row;
  }

  models::ModelOutput run_user_model(const at::Tensor& tokens, const at::Tensor& lengths, Dropout& dropout) {
    const std::array inputs = {models::ModelInput{.name = field_.name, .values = tokens, .lengths = lengths}};
    models::ModelOutput output = user_->forward(inputs, dropout, /*reusable=*/nullptr);
    check_token_logits(*user_, output, tokens, field_.ids);
    return output;
  }

  at::Tensor summed_loss(const Batch& batch, double smoothing, Dropout& dropout) {
    const std::vector<at::Tensor>& parts = batch.tensors;
    const ops::Labels labels{.ids = parts[kLabels], .ignored = kIgnoredLabel, .smoothing = smoothing};
    if (!user_) return transformer_->loss({}, {}, parts[kTokens], labels, dropout);
    return run_user_model(parts[kTokens], field_.layout.ragged ? parts[kLengths] : at::Tensor(), dropout)
        .cross_entropy(labels);
  }

  /// The fused loss gives only a batch's sum, so a sample's own needs a pass of its own.
  Json result_of(const Batch& batch, int64_t sample) {
    const Batch one{.samples = 1, .tensors = c10::fmap(batch.tensors, [&](const at::Tensor& all) {
                                    return all.narrow(0, sample, 1);
                                  })};
    const auto tokens = (one.tensors[kLabels] != kIgnoredLabel).sum().item<int64_t>();
    Dropout none;
    const double mean = summed_loss(one, /*smoothing=*/0, none).item<double>() / static_cast<double>(tokens);
    const Ids row =
        to_vector(one.tensors[kTokens][0].slice(0, boundary_ ? 1 : 0, one.tensors[kLengths].item<int64_t>()));
    return {{"text", detokenize(field_, row)},
            {"tokens", tokens},
            {"loss", mean},
            {"perplexity", std::exp(mean)}};
  }

  /// All rows advance together from their first token, and a row's prediction counts once its prompt is used
  /// up.
  void continue_with_cache(Continuations& texts, c10::Device device) {
    models::Transformer::KvCache cache = transformer_->begin_decoding(std::ssize(texts.rows()), device);
    for (size_t position = 0; !texts.open().empty(); ++position) {
      const Ids tokens = c10::fmap(
          texts.rows(), [&](const Ids& row) { return position < row.size() ? row[position] : pad_; });
      const Ids likeliest =
          to_vector(transformer_->decode_next(cache, at::tensor(tokens).to(device)).argmax(1));
      for (const int64_t row : texts.open()) {
        if (texts.rows()[row].size() == position + 1) texts.add(row, likeliest[row]);
      }
    }
  }

  /// A user's model has no cache of keys and values. One with no more positions sees only the latest tokens.
  void continue_anew(Continuations& texts, c10::Device device) {
    const models::LengthLimit limit = user_->length_limit(0);
    const int64_t with_text =
        field_.legend.vocabulary ? std::max(field_.ids, end_.value_or(0) + 1) : INT64_MAX;
    for (Ids open; !(open = texts.open()).empty();) {
      const std::vector<Ids> windows = c10::fmap(open, [&](int64_t index) {
        const Ids& row = texts.rows()[index];
        return Ids(row.end() - std::min(std::ssize(row), limit.longest), row.end());
      });
      const at::Tensor lengths = row_lengths(windows).to(device);
      Dropout none;
      const models::ModelOutput output = run_user_model(
          pad_rows(windows, limit.padded(longest_row(windows)), pad_).to(device), lengths, none);
      const Ids likeliest = to_vector(output.at_positions(lengths - 1).slice(1, 0, with_text).argmax(1));
      for (size_t i = 0; i < open.size(); ++i) texts.add(open[i], likeliest[i]);
    }
  }

  FieldSpec field_;
  double smoothing_;
  int64_t max_new_tokens_;
  /// One of the two models is set.
  std::shared_ptr<models::Transformer> transformer_;
  std::shared_ptr<models::UserModel> user_;
  int64_t pad_ = 0;
  std::optional<int64_t> end_;
  /// For lines of text, the built-in model has one id more than the vocabulary, which begins and ends a line.
  std::optional<int64_t> boundary_;
};

void adapt_lm(TaskKind& kind, const TaskSetup& setup, bool /*training*/) {
  kind.adds_end_token = setup.model.file.empty();
}

}  // namespace

TaskKind lm_task() {
  return {.name = "lm",
          .input = Role::tokens,
          .target = Role::none,
          .models = {"transformer"},
          .metrics = {{"perplexity", false}, {"loss", false}},
          .make = make_task<LanguageModelling>,
          .keys = {config::keys_of<ContinuationConfig>},
          .adapt = adapt_lm,
          .loss_unit = "token"};
}

}  // namespace dtrain::tasks
