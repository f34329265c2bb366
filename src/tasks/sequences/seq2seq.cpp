#include <ATen/ATen.h>

#include <ranges>

#include "beam_search.hpp"
#include "dtrain/metrics/bleu.hpp"
#include "dtrain/metrics/chrf.hpp"
#include "tasks/built_in.hpp"
#include "tasks/search_config.hpp"
#include "translator.hpp"

namespace dtrain::tasks {
namespace {

struct BleuConfig {
  std::string tokenizer = "auto";

  void declare(config::Keys& keys) {
    keys.add("valid.bleu_tokens", tokenizer,
             "how BLEU splits text into words, as in sacreBLEU; auto is 13a, or zh or char for a script with "
             "no spaces")
        .one_of({"auto", "13a", "intl", "zh", "char", "none"})
        .resume(config::OnResume::free);
  }
};

class Seq2Seq final : public Task {
 public:
  explicit Seq2Seq(const TaskSetup& setup)
      : data_(setup.data),
        search_(setup.own.get<SearchConfig>()),
        decode_(setup.own.get<DecodeConfig>()),
        smoothing_(setup.loss.label_smoothing),
        bleu_tokens_(setup.own.get<BleuConfig>().tokenizer),
        model_(make_translator(setup)),
        ids_(model_->conventions()) {
    search_.check();
    const std::string& suited = data_.target().legend.scoring;
    if (bleu_tokens_ == "auto") bleu_tokens_ = suited.empty() ? "13a" : suited;
    const std::optional<shards::Vocabulary>& words = data_.target().legend.vocabulary;
    if (words && words->kind() == "word") pieces_ = metrics::SubwordMarks(words->tokens());
    if (!decode_.max_extra) {
      decode_.max_extra = std::max(DecodeConfig::kLeastExtra, data_.target().excess_tokens);
    }
  }

  [[nodiscard]] torch::nn::Module& model() override { return model_->module(); }
  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return model_->capture_obstacle();
  }
  void check_new_model() const override { model_->check_new_model(); }
  void widen_ids(DataSpec& data) const override { model_->widen_ids(data); }

  [[nodiscard]] Batch collate(const Samples& samples, const Collation& how) const override {
    std::vector<Ids> sources;
    std::vector<Ids> targets;
    std::vector<std::string> references;
    int64_t tokens = 0;
    for (int64_t i = 0; i < samples.size(); ++i) {
      const Sample sample = samples[i];
      sources.push_back(read_ids(sample, kInput, Role::tokens, data_.input().ids));
      targets.push_back(without_end(read_ids(sample, kTarget, Role::tokens, data_.target().ids)));
      tokens += std::ssize(targets.back()) + 1;
      if (how.scored) references.push_back(reference_text(sample, data_.target(), targets.back()));
    }
    Batch batch = batch_of(sources, how);
    const int64_t width = padded_width(targets, how);
    batch.tensors.push_back(pad_rows(with_special(targets, ids_.start, /*is_first=*/true), width, ids_.pad));
    batch.tensors.push_back(
        pad_rows(with_special(targets, ids_.end, /*is_first=*/false), width, ids_.ignored));
    batch.count = tokens;
    batch.references = std::move(references);
    return batch;
  }

  Loss loss(const Batch& batch, Dropout& dropout) override {
    return {.sum = decoder_loss(batch, encode(batch, dropout), smoothing_, dropout)};
  }

  Sums evaluate(const Batch& batch) override {
    const std::vector<at::Tensor>& parts = batch.tensors;
    Dropout none;
    const Translator::Source source = encode(batch, none);
    Sums sums(most_sums());
    sums[kLoss] = decoder_loss(batch, source, /*smoothing=*/0, none).item<double>();
    sums[kTokens] = static_cast<double>(batch.count);
    if (batch.references.empty()) return sums;

    const Ids labels = to_vector(parts[kLabels]);
    const std::vector<Outputs> outputs = search(source);
    for (int64_t i = 0; i < batch.samples; ++i) {
      const Ids& ids = outputs[i].front().tokens;
      const bool cut_short = outputs[i].front().cut_short;
      const auto target = labels.begin() + (i * parts[kLabels].size(1));
      const auto same = [&](int64_t id, int64_t label) { return id + ids_.offset == label; };
      if (!cut_short &&
          std::equal(ids.begin(), ids.end(), target, std::find(target, labels.end(), ids_.end), same)) {
        ++sums[kCorrect];
      }
      if (cut_short) ++sums[kCutShort];
      const std::string output = pieces_.joined(detokenize(data_.target(), ids));
      const std::string reference = pieces_.joined(batch.references[i]);
      const metrics::BleuCounts words = metrics::bleu_counts(output, reference, bleu_tokens_);
      for (size_t k = 0; k < words.size(); ++k) sums.at(kBleuCounts + k) += words.at(k);
      const metrics::ChrfCounts characters = metrics::chrf_counts(output, reference);
      for (size_t k = 0; k < characters.size(); ++k) sums.at(kChrfCounts + k) += characters.at(k);
      if (batch.results == nullptr) continue;
      batch.results
          ->emplace_back(Json{{"reference", trim(reference)},
                              {"output", trim(output)},
                              {"chrf", metrics::chrf(characters)},
                              {"cut_short", cut_short}})
          .update(details_of(outputs[i]));
    }
    return sums;
  }

  [[nodiscard]] size_t most_sums() const override { return kSums; }

  [[nodiscard]] Json metrics(const Sums& sums, int64_t samples) const override {
    const auto n = static_cast<double>(samples);
    metrics::BleuCounts words{};
    std::copy_n(sums.begin() + kBleuCounts, words.size(), words.begin());
    metrics::ChrfCounts characters{};
    std::copy_n(sums.begin() + kChrfCounts, characters.size(), characters.begin());
    return {{"loss", sums[kLoss] / sums[kTokens]},
            {"accuracy", sums[kCorrect] / n},
            {"bleu", metrics::bleu(words)},
            {"chrf", metrics::chrf(characters)},
            {"cut_short", sums[kCutShort] / n}};
  }

  [[nodiscard]] Value parse_input(std::string_view text) const override {
    return parse_tokens(text, data_.input());
  }

  [[nodiscard]] Batch collate_inputs(std::span<const Inputs> samples) const override {
    return batch_of(input_ids(samples), {});
  }

  Answers predict(const Batch& batch) override {
    Dropout none;
    Answers answers;
    for (const Outputs& outputs : search(encode(batch, none))) {
      answers.lines.push_back(detokenize(data_.target(), outputs.front().tokens));
      answers.details.push_back(details_of(outputs));
    }
    return answers;
  }

  [[nodiscard]] NamedTensors view(const Batch& batch) const override {
    const std::vector<at::Tensor>& parts = batch.tensors;
    return {{"source", parts[kSource]},
            {"source_length", parts[kSourceLengths]},
            {"prefix", parts[kPrefix]},
            {"labels", parts[kLabels]}};
  }

  [[nodiscard]] Json conventions() const override {
    return {{"special_tokens", {{"pad", ids_.pad}, {"start", ids_.start}, {"end", ids_.end}}},
            {"token_offset", ids_.offset}};
  }

 private:
  /// The order of a batch's tensors. The prefix is a start token and then the target; the labels are the
  /// target and then an end token.
  enum Part : uint8_t { kSource, kSourceLengths, kPrefix, kLabels };
  enum Sum : uint8_t { kLoss, kTokens, kCorrect, kCutShort, kBleuCounts };
  static constexpr int64_t kChrfCounts = kBleuCounts + std::tuple_size_v<metrics::BleuCounts>;
  static constexpr size_t kSums = kChrfCounts + std::tuple_size_v<metrics::ChrfCounts>;
  /// One sentence's outputs, the best first.
  using Outputs = std::vector<BeamSearch::Output>;

  [[nodiscard]] Json details_of(const Outputs& outputs) const {
    Json details = {{"score", outputs.front().score}};
    if (search_.nbest == 1) return details;
    for (const BeamSearch::Output& one : outputs) {
      details["hypotheses"].push_back(
          {{"text", detokenize(data_.target(), one.tokens)}, {"score", one.score}});
    }
    return details;
  }

  /// A tokenizer such as T5's ends each sequence itself, which must not get a second end.
  [[nodiscard]] Ids without_end(Ids row) const {
    if (!row.empty() && row.back() + ids_.offset == ids_.end) row.pop_back();
    return row;
  }

  /// Converts rows to the model's ids, and adds a special token before or after each.
  [[nodiscard]] std::vector<Ids> with_special(std::vector<Ids> rows, int64_t special, bool is_first) const {
    for (Ids& row : rows) {
      for (int64_t& id : row) id += ids_.offset;
      row.insert(is_first ? row.begin() : row.end(), special);
    }
    return rows;
  }

  [[nodiscard]] int64_t padded_width(const std::vector<Ids>& rows, const Collation& how) const {
    return ids_.pads_to_longest ? longest_row(rows) + 1 : how.padded_length(longest_row(rows) + 1);
  }

  [[nodiscard]] Batch batch_of(std::vector<Ids> sources, const Collation& how) const {
    for (Ids& row : sources) row = without_end(std::move(row));
    const std::vector<Ids> ended = with_special(sources, ids_.end, /*is_first=*/false);
    return {.samples = std::ssize(sources),
            .tensors = {pad_rows(ended, padded_width(sources, how), ids_.pad), row_lengths(ended)}};
  }

  Translator::Source encode(const Batch& batch, Dropout& dropout) {
    Translator::Source source{.tokens = batch.tensors[kSource], .lengths = batch.tensors[kSourceLengths]};
    model_->encode(source, dropout);
    return source;
  }

  at::Tensor decoder_loss(const Batch& batch, const Translator::Source& source, double smoothing,
                          Dropout& dropout) {
    return model_->loss(source, batch.tensors[kPrefix],
                        {.ids = batch.tensors[kLabels], .ignored = ids_.ignored, .smoothing = smoothing},
                        dropout);
  }

  /// Runs the beam search, for which the end token is 0 and every other is the model's id plus 1. Returns the
  /// data's ids.
  std::vector<Outputs> search(const Translator::Source& source) {
    BeamSearch beams(search_, decode_, to_vector(source.lengths - 1));
    const std::unique_ptr<Translator::Decoding> decoding = model_->begin_decoding(source);
    for (Ids tokens(source.lengths.size(0), ids_.start);;) {
      const at::Tensor all = decoding->next(at::tensor(tokens).to(source.lengths.device()))
                                 .slice(1, ids_.outputs.begin, ids_.outputs.end);
      const auto [best, indices] = all.topk(std::min(beams.tokens_needed(), all.size(1)));
      const at::Tensor scores = best.cpu().contiguous();
      Ids choices = to_vector(indices + ids_.outputs.begin);
      for (int64_t& id : choices) id = id == ids_.end ? BeamSearch::kEnd : id + 1;
      const BeamSearch::Survivors open = beams.advance(
          {.tokens = choices, .scores = std::span(scores.const_data_ptr<float>(), scores.numel())});
      if (beams.done()) break;
      decoding->keep(open.sentences, open.parents);
      tokens = c10::fmap(open.tokens, [](int64_t token) { return token - 1; });
    }
    std::vector<Outputs> outputs = beams.outputs();
    for (BeamSearch::Output& output : outputs | std::views::join) {
      for (int64_t& token : output.tokens) token -= 1 + ids_.offset;
    }
    return outputs;
  }

  DataSpec data_;
  SearchConfig search_;
  DecodeConfig decode_;
  double smoothing_;
  std::string bleu_tokens_;
  metrics::SubwordMarks pieces_;
  std::unique_ptr<Translator> model_;
  Translator::Conventions ids_;
};

}  // namespace

TaskKind seq2seq_task() {
  return {.name = "seq2seq",
          .input = Role::tokens,
          .target = Role::tokens,
          .models = {"transformer"},
          .metrics = {{"accuracy", true}, {"bleu", true}, {"chrf", true}, {"loss", false}},
          .make = make_task<Seq2Seq>,
          .keys = {config::keys_of<SearchConfig>, config::keys_of<DecodeConfig>, config::keys_of<BleuConfig>},
          .adapt_data = widen_tied_ids,
          .loss_unit = "target token",
          .has_beam_search = true};
}

}  // namespace dtrain::tasks
