#pragma once

#include "token_rows.hpp"

namespace dtrain::tasks {

/// The model of seq2seq: the built-in Transformer, or a user's. All token ids here are the model's.
class Translator {
 public:
  struct Conventions {
    int64_t pad = 0;
    int64_t start = 0;
    int64_t end = 0;
    /// A token's id in the model is its id in the data plus this.
    int64_t offset = 0;
    /// The label of padding.
    int64_t ignored = 0;
    /// The ids that a search may choose from.
    Range outputs;
    bool pads_to_longest = false;
  };

  struct Source {
    at::Tensor tokens;
    at::Tensor lengths;
    /// The encoder's output, if the model can run its encoder alone.
    at::Tensor memory;
  };

  /// The state of a search, which begins with one empty hypothesis for each sentence.
  class Decoding {
   public:
    virtual ~Decoding() = default;
    /// Appends one token to each hypothesis, and returns the fp32 log-probabilities of the next.
    virtual at::Tensor next(const at::Tensor& tokens) = 0;
    /// Keeps these sentences, and one hypothesis for each of `parents`, as in `BeamSearch::Survivors`.
    virtual void keep(const Ids& sentences, const Ids& parents) = 0;
  };

  virtual ~Translator() = default;

  [[nodiscard]] virtual torch::nn::Module& module() = 0;
  [[nodiscard]] virtual Conventions conventions() const = 0;
  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const { return std::nullopt; }
  virtual void check_new_model() const {}
  virtual void widen_ids(DataSpec& /*data*/) const {}

  virtual void encode(Source& /*source*/, Dropout& /*dropout*/) {}
  /// Decodes `prefix` with teacher forcing, and returns the summed cross-entropy against `labels`.
  virtual at::Tensor loss(const Source& source, const at::Tensor& prefix, const ops::Labels& labels,
                          Dropout& dropout) = 0;
  virtual std::unique_ptr<Decoding> begin_decoding(const Source& source) = 0;
};

std::unique_ptr<Translator> make_translator(const TaskSetup& setup);

/// With no vocabulary, the ids are counted from the data, and a shared embedding needs the larger count.
void widen_tied_ids(TaskSetup& setup);

}  // namespace dtrain::tasks
