#pragma once

#include "dtrain/models/layers.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain::models {

struct TransformerConfig {
  /// With "post", each sublayer normalises its output, not its input, and the stacks end with no final norm.
  std::string norm = "pre";
  std::string tie = "none";
  double attention_dropout = 0;
  double activation_dropout = 0;

  void declare(config::Keys& keys);
};

/// An encoder-decoder Transformer with sinusoidal positions, or its decoder alone. Dropout is applied to the
/// embeddings and to each sublayer's output, as in Vaswani et al., and at their own rates to the attention
/// weights and the feed-forward activations. Parameters are named as in `nn.Transformer`.
class Transformer final : public torch::nn::Module {
 public:
  struct Source {
    /// Token ids, [batch, length], padded at the end.
    at::Tensor tokens;
    at::Tensor lengths;
  };

  struct Vocabularies {
    /// With none, there is no encoder, and the decoder attends only to itself.
    int64_t source_tokens = 0;
    int64_t target_tokens = 0;
  };

  /// The key-value cache of decoding. All sentences have the same number of hypotheses, in adjacent rows.
  struct KvCache {
    ops::AttentionMask source_mask;
    /// For each layer: the keys and values of each sentence's source, and of each hypothesis so far.
    std::vector<at::Tensor> source;
    std::vector<at::Tensor> output;
    int64_t length = 0;

    /// Keep only the sentences, or the hypotheses, at these indices. A hypothesis's index may be repeated.
    void keep_sentences(const at::Tensor& indices);
    void keep_hypotheses(const at::Tensor& indices);
  };

  Transformer(const ModelSizes& sizes, const Vocabularies& vocabularies, at::Generator& random);

  /// The encoder's output, [batch, source length, width].
  at::Tensor encode(const Source& source, Dropout& dropout);
  /// Decodes `prefix` with teacher forcing, and returns the summed cross-entropy against `labels`. With no
  /// encoder, `memory` and `source_lengths` are undefined.
  at::Tensor loss(const at::Tensor& memory, const at::Tensor& source_lengths, const at::Tensor& prefix,
                  const ops::Labels& labels, Dropout& dropout);

  /// Starts decoding from the encoder's output `memory`, with one hypothesis for each sentence.
  [[nodiscard]] KvCache begin_decoding(const at::Tensor& memory, const at::Tensor& source_lengths) const;
  /// Starts decoding this many sequences, with no encoder.
  [[nodiscard]] KvCache begin_decoding(int64_t sequences, c10::Device device) const;
  /// Appends one token to each hypothesis, and returns the fp32 log-probabilities of the next token.
  at::Tensor decode_next(KvCache& decoding, const at::Tensor& tokens);

 private:
  struct Embedding;
  struct Stack;
  struct Output;

  at::Tensor embed(const Embedding& embedding, const at::Tensor& tokens, int64_t first_position);

  int64_t width_;
  std::shared_ptr<Embedding> source_embedding_;
  std::shared_ptr<Embedding> target_embedding_;
  std::shared_ptr<Stack> encoder_;
  std::shared_ptr<Stack> decoder_;
  std::shared_ptr<Output> output_;
  /// Tables of positional encodings. A longer input adds a table of at least twice the length. No table is
  /// freed, since a CUDA graph may still read it.
  std::vector<at::Tensor> positions_;
};

}  // namespace dtrain::models
