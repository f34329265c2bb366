#include "dtrain/models/transformer.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "dtrain/device/autocast.hpp"
#include "models/attention.hpp"
#include "models/built_in.hpp"

namespace dtrain::models {
namespace {

using layers::add;
using layers::Attention;
using layers::LayerNorm;
using layers::Linear;

/// The key-value cache of decoding grows by this many positions at a time.
constexpr int64_t kCacheGrowth = 4;

/// The position table: sines in even columns and cosines in odd, with wavelengths from 2π to 10,000 × 2π.
at::Tensor sinusoids(int64_t length, int64_t width, c10::Device device) {
  const at::Tensor table = at::empty({length, width}, at::dtype(at::kFloat).pinned_memory(!device.is_cpu()));
  float* out = table.data_ptr<float>();
  for (int64_t position = 0; position < length; ++position) {
    for (int64_t i = 0; i < width; ++i) {
      const double angle = static_cast<double>(position) *
                           std::pow(1e4, -static_cast<double>(i - (i % 2)) / static_cast<double>(width));
      *out++ = static_cast<float>(i % 2 == 0 ? std::sin(angle) : std::cos(angle));
    }
  }
  return table.to(device, at::kFloat, /*non_blocking=*/true);
}

/// Packs the rows of a decoder's input up to each sequence's last label. No later row can change the loss.
ops::Packing packing_for(const ops::Labels& labels) {
  if (!labels.ids.is_cpu()) return {};
  const int64_t length = labels.ids.size(1);
  return ops::Packing::of(((labels.ids != labels.ignored) * at::arange(1, length + 1)).amax(1), length);
}

/// The residual stream. A sublayer's output is not added until the next LayerNorm, because a GPU does the
/// dropout, the addition and the norm in one kernel.
class ResidualStream {
 public:
  ResidualStream(const at::Tensor& embedded, Dropout& dropout, const ops::Packing& packing = {})
      : dropout_(dropout), offsets_(packing.offsets), pending_(packing.pack(embedded)) {}

  /// Queues a sublayer's output. Call `sum` or `normalized` first, or the output queued before is lost.
  void add(at::Tensor branch) { pending_ = std::move(branch); }
  void replace(at::Tensor values) { sum_ = std::move(values); }
  /// The mask of a dropout within a sublayer.
  ops::DropoutMask inner_mask(double rate) { return for_own_rows(dropout_.optional_mask(rate)); }

  const at::Tensor& sum() {
    if (pending_.defined()) {
      sum_ = ops::dropout(std::exchange(pending_, {}), sum_, for_own_rows(dropout_.next_mask()));
    }
    return sum_;
  }

  at::Tensor normalized(const LayerNorm& norm, bool feeds_matmul) {
    if (!pending_.defined()) return norm.forward(sum_);
    const ops::LayerNormOutput both =
        ops::dropout_layer_norm(std::exchange(pending_, {}), sum_, for_own_rows(dropout_.next_mask()),
                                {.weight = norm.weight, .bias = norm.bias, .feeds_matmul = feeds_matmul});
    sum_ = both.sum;
    return both.normalized;
  }

 private:
  [[nodiscard]] ops::DropoutMask for_own_rows(ops::DropoutMask mask) const {
    mask.offsets = offsets_;
    return mask;
  }

  Dropout& dropout_;
  at::Tensor offsets_;
  at::Tensor sum_;
  at::Tensor pending_;
};

/// A layer of the encoder or of the decoder. Only a decoder that follows an encoder attends to a source.
struct Layer : torch::nn::Module {
  Layer(const ModelSizes& sizes, bool has_source, const TransformerConfig& config, at::Generator& random)
      : post_norm(config.norm == "post"),
        attention_dropout(config.attention_dropout),
        activation_dropout(config.activation_dropout) {
    self_attention = add<Attention>(*this, "self_attn", sizes, random);
    if (has_source) source_attention = add<Attention>(*this, "multihead_attn", sizes, random);
    widen = add<Linear>(*this, "linear1", sizes.width, sizes.ffn, random);
    narrow = add<Linear>(*this, "linear2", sizes.ffn, sizes.width, random);
    self_norm = add<LayerNorm>(*this, "norm1", sizes.width);
    if (has_source) source_norm = add<LayerNorm>(*this, "norm2", sizes.width);
    last_norm = add<LayerNorm>(*this, has_source ? "norm3" : "norm2", sizes.width);
  }

  template <class Sublayer>
  void add_to(ResidualStream& x, const LayerNorm& norm, Sublayer sublayer) const {
    if (!post_norm) return x.add(sublayer(x.normalized(norm, /*feeds_matmul=*/true)));
    x.add(sublayer(x.sum()));
    x.replace(x.normalized(norm, /*feeds_matmul=*/false));
  }

  void attend_to_self(ResidualStream& x, const ops::AttentionMask& visibility) const {
    add_to(x, *self_norm, [&](const at::Tensor& in) {
      return self_attention->attend_to_self(self_attention->project(in), visibility,
                                            x.inner_mask(attention_dropout));
    });
  }

  /// Self-attention for one new position, whose keys and values are written to the last row of `cache`.
  void attend_to_cache(ResidualStream& x, const at::Tensor& cache) const {
    add_to(x, *self_norm, [&](const at::Tensor& in) {
      const Attention::Projections projections = self_attention->projections();
      cache.narrow(1, cache.size(1) - 1, 1).copy_(projections.keys_and_values(in));
      return self_attention->attend(projections.queries(in), cache, {});
    });
  }

  void attend_to_source(ResidualStream& x, const Attention::Projections& projections, const at::Tensor& kv,
                        const ops::AttentionMask& visibility) const {
    add_to(x, *source_norm, [&](const at::Tensor& in) {
      return source_attention->attend(projections.queries(in), kv, visibility,
                                      x.inner_mask(attention_dropout));
    });
  }

  void feed_forward(ResidualStream& x) const {
    add_to(x, *last_norm, [&](const at::Tensor& in) {
      const at::Tensor wide = widen->forward(in, ops::Activation::relu);
      const ops::DropoutMask mask = x.inner_mask(activation_dropout);
      return narrow->forward(mask.rate > 0 ? ops::dropout(wide, {}, mask) : wide);
    });
  }

  bool post_norm;
  double attention_dropout, activation_dropout;
  std::shared_ptr<Attention> self_attention, source_attention;
  std::shared_ptr<Linear> widen, narrow;
  std::shared_ptr<LayerNorm> self_norm, source_norm, last_norm;
};

}  // namespace

struct Transformer::Embedding : torch::nn::Module {
  Embedding(int64_t tokens, int64_t width, at::Generator& random)
      : weight(register_parameter(
            "weight",
            at::empty({tokens, width}).normal_(0, 1 / std::sqrt(static_cast<double>(width)), random))) {}

  at::Tensor weight;
};

struct Transformer::Stack : torch::nn::Module {
  Stack(const ModelSizes& sizes, bool has_source, const TransformerConfig& config, at::Generator& random)
      : list(add<layers::List<Layer>>(*this, "layers")),
        norm(config.norm == "post" ? nullptr : add<LayerNorm>(*this, "norm", sizes.width)) {
    for (int64_t i = 0; i < sizes.layers; ++i) list->append(sizes, has_source, config, random);
  }

  at::Tensor finish(ResidualStream& x, bool feeds_matmul) const {
    return norm ? x.normalized(*norm, feeds_matmul) : x.sum();
  }

  std::shared_ptr<layers::List<Layer>> list;
  std::shared_ptr<LayerNorm> norm;
};

/// The output layer. A tied weight is not registered here, so that it is a parameter of the embedding only.
struct Transformer::Output : torch::nn::Module {
  Output(const Embedding& embedding, bool tied, at::Generator& random) {
    const at::IntArrayRef shape = embedding.weight.sizes();
    weight = tied ? embedding.weight
                  : register_parameter("weight", layers::initial_weights(shape, shape[1], random));
    bias = register_parameter("bias", layers::initial_weights({shape[0]}, shape[1], random));
  }

  at::Tensor weight;
  at::Tensor bias;
};

Transformer::Transformer(const ModelSizes& sizes, const Vocabularies& vocabularies, at::Generator& random)
    : width_(sizes.width) {
  const auto config = sizes.own.get<TransformerConfig>();
  const bool has_source = vocabularies.source_tokens > 0;
  if (has_source && config.tie != "all") {
    source_embedding_ = add<Embedding>(*this, "source_embedding", vocabularies.source_tokens, width_, random);
  }
  target_embedding_ = add<Embedding>(*this, "target_embedding", vocabularies.target_tokens, width_, random);
  if (config.tie == "all") source_embedding_ = target_embedding_;
  if (has_source) encoder_ = add<Stack>(*this, "encoder", sizes, false, config, random);
  decoder_ = add<Stack>(*this, "decoder", sizes, has_source, config, random);
  output_ = add<Output>(*this, "output", *target_embedding_, config.tie != "none", random);
}

at::Tensor Transformer::embed(const Embedding& embedding, const at::Tensor& tokens, int64_t first_position) {
  const int64_t end = first_position + tokens.size(1);
  if (positions_.empty() || positions_.back().size(0) < end) {
    positions_.push_back(sinusoids(2 * end, width_, tokens.device()));
  }
  return at::add(positions_.back().slice(0, first_position, end), ops::embedding(embedding.weight, tokens),
                 std::sqrt(static_cast<double>(width_)));
}

at::Tensor Transformer::encode(const Source& source, Dropout& dropout) {
  const ops::Packing packing = ops::Packing::of(source.lengths, source.tokens.size(1));
  ops::AttentionMask padding_mask = ops::key_padding_mask(source.lengths, source.tokens.size(1));
  padding_mask.queries = padding_mask.keys = packing;
  ResidualStream x(embed(*source_embedding_, source.tokens, 0), dropout, packing);
  for (const auto& layer : encoder_->list->items) {
    layer->attend_to_self(x, padding_mask);
    layer->feed_forward(x);
  }
  // The encoder's output stays in fp32, because every layer of the decoder adds to its gradient.
  return packing.unpack(encoder_->finish(x, /*feeds_matmul=*/false));
}

at::Tensor Transformer::loss(const at::Tensor& memory, const at::Tensor& source_lengths,
                             const at::Tensor& prefix, const ops::Labels& labels, Dropout& dropout) {
  const ops::Packing packing = packing_for(labels);
  ops::AttentionMask padding_mask;
  at::Tensor source;
  if (encoder_) {
    padding_mask = ops::key_padding_mask(source_lengths, memory.size(1));
    padding_mask.queries = packing;
    padding_mask.keys = ops::Packing::of(source_lengths, memory.size(1));
    source = padding_mask.keys.pack(memory);
  }
  ResidualStream x(embed(*target_embedding_, prefix, 0), dropout, packing);
  for (const auto& layer : decoder_->list->items) {
    // Padding comes last, so the causal mask already hides it from every real token.
    layer->attend_to_self(x, {.causal = true, .queries = packing, .keys = packing});
    if (encoder_) {
      const Attention::Projections projections = layer->source_attention->projections();
      layer->attend_to_source(x, projections, projections.keys_and_values(source), padding_mask);
    }
    layer->feed_forward(x);
  }
  return ops::linear_cross_entropy(
      decoder_->finish(x, /*feeds_matmul=*/true), output_->weight, output_->bias,
      {.ids = packing.pack(labels.ids), .ignored = labels.ignored, .smoothing = labels.smoothing});
}

Transformer::KvCache Transformer::begin_decoding(const at::Tensor& memory,
                                                 const at::Tensor& source_lengths) const {
  KvCache decoding{.source_mask = ops::key_padding_mask(source_lengths, memory.size(1))};
  for (const auto& layer : decoder_->list->items) {
    decoding.source.push_back(layer->source_attention->projections().keys_and_values(memory));
    decoding.output.push_back(
        at::empty({memory.size(0), kCacheGrowth, 2 * width_}, decoding.source.back().options()));
  }
  return decoding;
}

Transformer::KvCache Transformer::begin_decoding(int64_t sequences, c10::Device device) const {
  const at::TensorOptions options = at::device(device).dtype(device::Autocast::matmul_dtype(device));
  const auto empty_cache = [&](const auto& /*layer*/) {
    return at::empty({sequences, kCacheGrowth, 2 * width_}, options);
  };
  return {.output = c10::fmap(decoder_->list->items, empty_cache)};
}

at::Tensor Transformer::decode_next(KvCache& decoding, const at::Tensor& tokens) {
  Dropout none;
  const int64_t position = decoding.length++;
  ResidualStream x(embed(*target_embedding_, tokens.unsqueeze(1), position), none);
  for (size_t i = 0; i < decoding.output.size(); ++i) {
    const Layer& layer = *decoder_->list->items[i];
    at::Tensor& cache = decoding.output[i];
    if (cache.size(1) == position) cache = at::constant_pad_nd(cache, {0, 0, 0, kCacheGrowth});
    x.replace(x.sum().reshape({-1, 1, width_}));
    layer.attend_to_cache(x, cache.narrow(1, 0, position + 1));
    if (encoder_) {
      // All hypotheses of a sentence attend to the same source, so they are batched as its queries.
      x.replace(x.sum().reshape({decoding.source[i].size(0), -1, width_}));
      layer.attend_to_source(x, layer.source_attention->projections(), decoding.source[i],
                             decoding.source_mask);
    }
    layer.feed_forward(x);
  }
  return ops::linear(decoder_->finish(x, /*feeds_matmul=*/true).flatten(0, 1), output_->weight, output_->bias)
      .to(at::kFloat)
      .log_softmax(1);
}

void Transformer::KvCache::keep_sentences(const at::Tensor& indices) {
  for (at::Tensor& kv : source) kv = kv.index_select(0, indices);
  source_mask = ops::key_padding_mask(source_mask.lengths.index_select(0, indices), source.front().size(1));
}

void Transformer::KvCache::keep_hypotheses(const at::Tensor& indices) {
  for (at::Tensor& kv : output) kv = kv.index_select(0, indices);
}

void TransformerConfig::declare(config::Keys& keys) {
  keys.add("model.norm", norm, "whether a transformer normalises before each sublayer, or after")
      .one_of({"pre", "post"})
      .resume(config::OnResume::fixed)
      .exclusive();
  keys.add("model.tie", tie,
           "which weights share a transformer's target embedding; all is the output layer and the source "
           "embedding")
      .one_of({"none", "output", "all"})
      .resume(config::OnResume::fixed)
      .exclusive();
  keys.add("model.attention_dropout", attention_dropout,
           "the dropout probability of a transformer's attention weights")
      .fraction()
      .exclusive();
  keys.add("model.activation_dropout", activation_dropout,
           "the dropout probability within a transformer's feed-forward layers, after the ReLU")
      .fraction()
      .exclusive();
}

ModelKind transformer_model() {
  return {.name = "transformer",
          .defaults = {.width = 256, .layers = 3, .heads = 4, .dropout = 0.1},
          .keys = {config::keys_of<TransformerConfig>},
          .input_layers = {"source_embedding"},
          .target_layers = {"target_embedding", "output"},
          .outer_layers = {"*_embedding", "output"}};
}

}  // namespace dtrain::models
