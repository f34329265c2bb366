#pragma once

#include <ATen/core/ivalue.h>

#include <set>

#include "dtrain/device/named_tensors.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain::models {

/// One field of a batch on the device, as a model gets it.
struct ModelInput {
  std::string name;
  at::Tensor values;
  /// Each sample's length as int64 [batch], if the field is ragged. Otherwise it is undefined.
  at::Tensor lengths;
};

/// What is known of an input before there is a batch.
struct InputForm {
  std::string name;
  bool is_ragged = false;
};

/// A model's main output. If its last operation is a linear layer, that may be left undone, so that a loss
/// can fuse it, or a search can apply it to the last position alone.
struct ModelOutput {
  at::Tensor features;
  /// The last layer. If `weight` is undefined, `features` are the output itself.
  at::Tensor weight;
  at::Tensor bias;
  /// The output's lengths, if the model returns any.
  at::Tensor lengths;

  [[nodiscard]] std::vector<int64_t> shape() const;
  [[nodiscard]] at::Tensor values() const {
    return weight.defined() ? ops::linear(features, weight, bias) : features;
  }
  /// The summed cross-entropy of the logits on the last axis.
  [[nodiscard]] at::Tensor cross_entropy(const ops::Labels& labels) const;
  /// The fp32 logits of each sample at one position of its own, [batch, classes].
  [[nodiscard]] at::Tensor at_positions(const at::Tensor& positions) const;
};

/// What a model keeps between calls in which only its last input changes, such as its encoder's output.
struct Reusable {
  std::vector<c10::IValue> values;
};

struct LengthLimit {
  int64_t longest = INT64_MAX;
  /// Whether the model takes no other length than `longest`.
  bool is_fixed = false;

  /// The length that sequences of up to `length` tokens must be padded to.
  [[nodiscard]] int64_t padded(int64_t length) const { return is_fixed ? longest : length; }
};

struct SpecialTokens {
  int64_t pad = 0;
  std::optional<int64_t> start;
  std::optional<int64_t> end;
};

/// The model in model.file: TorchScript, or a graph from `dtrain.export`. It has the user's tree of modules,
/// so that dtrain can treat it like a built-in model. Errors within it become InputErrors.
class UserModel : public torch::nn::Module {
 public:
  /// `bytes` are what `read_model_file` gave. Throws InputError, with a remedy, if it cannot be trained.
  static std::shared_ptr<UserModel> load(const std::string& bytes, const ModelConfig& config, int64_t seed);

  [[nodiscard]] const std::string& file() const { return file_; }
  /// The ids that the keys give, or else those of the model's own config.
  [[nodiscard]] const SpecialTokens& tokens() const { return tokens_; }

  /// Prepares `forward` for these inputs, which it gives to the model in order. Throws InputError if the
  /// model cannot take them.
  virtual void take_in_order(std::span<const InputForm> inputs) = 0;
  /// Empty `reusable` whenever an input other than the last has changed. It may be null.
  virtual ModelOutput forward(std::span<const ModelInput> inputs, Dropout& dropout, Reusable* reusable) = 0;

  /// Like `take_in_order`, for a model that picks its inputs by name and works out its own loss.
  virtual void take_by_name(std::span<const InputForm> inputs) = 0;
  virtual NamedTensors forward_by_name(std::span<const ModelInput> inputs, Dropout& dropout) = 0;
  /// Like `forward_by_name`, where the targets may be missing.
  virtual NamedTensors predict_by_name(std::span<const ModelInput> inputs) = 0;

  [[nodiscard]] virtual std::optional<std::string> capture_obstacle() const = 0;
  /// Whether a batch is padded only to its longest sample, as PyTorch's users pad, and not to a rounder size.
  [[nodiscard]] virtual bool pads_to_longest() const { return false; }
  /// The number of token ids that the model knows for one of its inputs in order, if that can be told.
  [[nodiscard]] virtual std::optional<int64_t> known_ids(size_t /*input*/) const { return std::nullopt; }
  /// The size of the last axis of the model's output, if that can be told.
  [[nodiscard]] virtual std::optional<int64_t> output_width() const { return std::nullopt; }
  /// The sizes that one of the inputs in order may have on its second axis.
  [[nodiscard]] virtual LengthLimit length_limit(size_t /*input*/) const { return {}; }
  /// The input that the model's first argument is made from, and whose ids are padded with its pad.
  [[nodiscard]] virtual size_t main_input() const { return 0; }

  /// The weights of the embedding tables and the output layers.
  [[nodiscard]] virtual std::vector<at::Tensor> outer_weights() const = 0;

  /// Reads the parameters that `read_model_file` left out, if `file` has them. Only a new run needs them.
  virtual void read_parameters(const fs::path& /*file*/) {}
  /// Throws InputError if neither model.file nor model.init has given every parameter its values.
  virtual void check_has_parameters() const {}
  /// The buffers that were registered with persistent=False, and so are not in the model's `state_dict`.
  [[nodiscard]] virtual std::set<std::string> non_persistent_buffers() const = 0;

 protected:
  explicit UserModel(std::string file) : file_(std::move(file)) {}
  void set_tokens(const SpecialTokens& tokens) { tokens_ = tokens; }

 private:
  std::string file_;
  SpecialTokens tokens_;
};

/// Returns what a run keeps of a model's file: all of TorchScript, and a graph without its parameters.
std::string read_model_file(const fs::path& file);

/// Whether the model in `bytes` has BatchNorm layers that are not frozen, by their kind or by model.freeze.
bool trains_batch_norm(const std::string& bytes, const ModelConfig& config);

/// Whether the model in `bytes` takes the audio in `field` as [batch, samples]. Unless model.waveform says,
/// an exported model's example does.
bool takes_waveform(const std::string& bytes, const ModelConfig& config, const std::string& field);

/// Returns the weights of any model's embedding tables and output layers. `kind` is null for a UserModel.
std::vector<at::Tensor> outer_weights(const torch::nn::Module& model, const ModelKind* kind);
/// Guesses `outer_weights` for a model that does not say: the last matrix, and any that is named an
/// embedding.
std::vector<at::Tensor> guess_outer_weights(const torch::nn::Module& model);

/// Lists the inputs under their names, and adds the lengths of each ragged one as NAME_length.
NamedTensors with_lengths(std::span<const ModelInput> inputs);

/// Whether this is the name of one of the two factors of a LoRA adapter.
bool is_adapter(std::string_view name);
/// Returns the tensors without the adapters, and with a new tensor for each weight that had one added to it.
NamedTensors with_adapters_merged(const NamedTensors& tensors);

}  // namespace dtrain::models
