#pragma once

#include <torch/nn/module.h>

#include "dtrain/config/own_settings.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/ops/ops.hpp"

namespace dtrain {

/// The size keys under [model], with the model's defaults filled in. A size that it does not have is 0.
struct ModelSizes {
  int64_t width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t ffn = 0;
  double dropout = 0;
  int64_t kernel = 0;
  int64_t channels = 0;
  /// The text of model.options, which only plug-ins read.
  std::string options;
  /// The settings that the model has declared in `ModelKind::keys`.
  config::OwnSettings own;
};

/// The keys under [model], as the user gave them. `declare` has the help text of each.
struct ModelConfig {
  std::string name = "auto";
  std::optional<int64_t> width;
  std::optional<int64_t> layers;
  std::optional<int64_t> heads;
  std::optional<int64_t> ffn;
  std::optional<double> dropout;
  std::optional<int64_t> classes;
  std::optional<int64_t> kernel;
  std::optional<int64_t> channels;
  std::string options;
  fs::path file;
  std::vector<fs::path> ops;
  bool allow_traced = false;
  fs::path init;
  std::vector<std::string> fresh;
  std::vector<std::string> freeze;
  bool sync_norm = false;
  std::optional<int64_t> pad_id;
  std::optional<int64_t> start_id;
  std::optional<int64_t> end_id;
  std::optional<bool> waveform;
  std::vector<std::string> lora;
  int64_t lora_rank = 8;
  std::vector<std::string> lora_train;
  std::vector<std::string> recompute;
  config::OwnSettings own;

  void declare(config::Keys& keys);
  /// Gives the named model's defaults to the sizes that are not set, and checks them.
  void resolve();
  [[nodiscard]] ModelSizes sizes() const;
};

/// The dropout of one forward pass. Each call draws a new mask, from the key and the number of calls so far.
class Dropout {
 public:
  /// No dropout, for evaluation.
  Dropout() = default;
  /// `key` is the random key of this forward pass, as one int64 on the model's device.
  Dropout(double rate, at::Tensor key) : rate_(rate), key_(std::move(key)) {}

  /// Returns residual + dropout(x). `first` is an activation or a factor to apply to x before the dropout.
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& residual = {},
                        const ops::BeforeDropout& first = {}) {
    return ops::dropout(x, residual, next_mask(), first);
  }
  /// The next mask, for an operation that has dropout fused into it.
  ops::DropoutMask next_mask() { return next_mask(rate_); }
  /// The next mask at a rate of the layer's own. A model that drops even in evaluation has no key there, and
  /// gets one from Torch's generator.
  ops::DropoutMask next_mask(double rate, c10::Device device = c10::kCPU);
  /// The next mask of an optional dropout, which is off in evaluation. A rate of 0 changes no later mask.
  ops::DropoutMask optional_mask(double rate) {
    return rate > 0 && key_.defined() ? next_mask(rate) : ops::DropoutMask();
  }

 private:
  double rate_ = 0;
  at::Tensor key_;
  int64_t uses_ = 0;
};

/// A model that maps an array of fixed shape to a vector of logits or values. Plug-in models derive from it.
class ArrayModel : public torch::nn::Module {
 public:
  struct Ends {
    std::vector<int64_t> input_shape;
    int64_t outputs = 0;
  };

  /// Maps `input`, which is [batch, ...Ends::input_shape], to [batch, Ends::outputs].
  virtual at::Tensor forward(const at::Tensor& input, Dropout& dropout) = 0;
  /// Whether a CUDA graph may replay `forward`. Return true only if `forward` reads no tensor's values on the
  /// host, and does the same work for all inputs of one shape.
  [[nodiscard]] virtual bool can_be_captured() const { return false; }
};

/// Describes a model to dtrain. A plug-in sets `name`, `defaults` and `make`; the other fields are optional.
struct ModelKind {
  std::string name;
  /// The default sizes. Leave at 0 a size that the model does not have, or derives from the others.
  ModelSizes defaults;
  /// Builds the model. It is null for a built-in model that is no ArrayModel, which its task builds.
  std::shared_ptr<ArrayModel> (*make)(const ModelSizes&, const ArrayModel::Ends&, at::Generator&);
  /// The model's own config keys. Flags are parsed before plug-ins load, so only a file can set a plug-in's.
  std::vector<config::KeyGroup> keys;
  /// Derives and checks sizes once the defaults are in place, and throws InputError. It may be null.
  void (*resolve)(ModelConfig&) = nullptr;
  /// Whether the model takes several input fields, which are flattened and concatenated for it.
  bool concatenates_inputs = false;
  /// Whether a GPU trains the model at least as fast as ResNet-18, so that the data loader must be fast too.
  bool is_light = false;
  /// Whether data.normalize = auto standardises the model's inputs, since no layer of its own does.
  bool needs_standard_inputs = false;
  bool has_batch_norm = false;
  /// Whether the same weights serve images of every size, as image.train_size needs.
  bool takes_any_image_size = false;
  /// Patterns of the layers whose weights depend on what the input's numbers stand for, and the target's.
  std::vector<std::string> input_layers;
  std::vector<std::string> target_layers;
  /// Patterns of the embedding tables and the output layers, which Muon leaves to AdamW. If there are none,
  /// these are taken to be the last matrix, and any with "embed" in its name.
  std::vector<std::string> outer_layers;
  /// dtrain sets this for its own models.
  bool is_built_in = false;
};

std::span<const ModelKind> model_kinds();
const ModelKind& model_kind(const std::string& name);
/// Registers a model for classify, regress and any task that lists it. Throws InputError on a taken name.
void add_model(ModelKind kind);

/// Serves as `ModelKind::make` for an ArrayModel whose constructor takes the same arguments.
template <class Model>
std::shared_ptr<ArrayModel> make_model(const ModelSizes& sizes, const ArrayModel::Ends& ends,
                                       at::Generator& random) {
  return std::make_shared<Model>(sizes, ends, random);
}

/// The random generator for a model's initial weights.
at::Generator weight_generator(int64_t seed);

}  // namespace dtrain
