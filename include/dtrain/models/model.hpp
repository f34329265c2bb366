#pragma once

#include <torch/nn/module.h>

#include "dtrain/config/own_settings.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/ops/ops.hpp"

namespace dtrain {

/// A model's sizes, all known.
struct ModelSizes {
  int64_t width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t ffn = 0;
  double dropout = 0;
  int64_t kernel = 0;
  int64_t channels = 0;
  /// model.options, which only a plug-in reads.
  std::string options;
  /// The settings that the model has declared in `ModelKind::keys`.
  OwnSettings own;
};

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
  OwnSettings own;

  void declare(Keys& keys);
  /// Gives the named model's defaults to the sizes that are not set, and checks them.
  void resolve();
  [[nodiscard]] ModelSizes sizes() const;
};

/// The dropout of one forward pass. Each use has a mask of its own, which depends only on the key.
class Dropout {
 public:
  /// No dropout, for evaluation.
  Dropout() = default;
  /// `key` is one int64 on the model's device.
  Dropout(double rate, at::Tensor key) : rate_(rate), key_(std::move(key)) {}

  /// residual + dropout(x)
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& residual = {},
                        const ops::BeforeDropout& first = {}) {
    return ops::dropout(x, residual, next_mask(), first);
  }
  /// For an operation that has dropout fused into it.
  ops::DropoutMask next_mask();

 private:
  double rate_ = 0;
  at::Tensor key_;
  int64_t uses_ = 0;
};

/// A model from an array of fixed shape to a vector: logits, or values.
class ArrayModel : public torch::nn::Module {
 public:
  struct Ends {
    std::vector<int64_t> input_shape;
    int64_t outputs = 0;
  };

  /// `input` is [batch, ...input_shape].
  virtual at::Tensor forward(const at::Tensor& input, Dropout& dropout) = 0;
  /// Whether a CUDA graph may replay `forward`: it reads no value on the host, and does the same for every
  /// input of a shape.
  [[nodiscard]] virtual bool can_be_captured() const { return false; }
};

struct ModelKind {
  std::string name;
  /// A size of 0 is one that the model does not have, or derives.
  ModelSizes defaults;
  /// Null for a model that its task makes.
  std::shared_ptr<ArrayModel> (*make)(const ModelSizes&, const ArrayModel::Ends&, at::Generator&);
  /// The config keys that belong to this model.
  std::vector<KeyGroup> keys;
  /// Derives and checks sizes once the defaults are in place, and throws InputError. It may be null.
  void (*resolve)(ModelConfig&) = nullptr;
  /// Whether the model takes several input fields, which are flattened and concatenated for it.
  bool concatenates_inputs = false;
  /// Whether a GPU trains the model about as fast as ResNet-18, which asks more of the data loader.
  bool is_light = false;
};

std::span<const ModelKind> model_kinds();
const ModelKind& model_kind(const std::string& name);
/// Throws InputError if its name is taken.
void add_model(ModelKind kind);

/// A ModelKind's `make`, for a class whose constructor has the same arguments.
template <class Model>
std::shared_ptr<ArrayModel> make_model(const ModelSizes& sizes, const ArrayModel::Ends& ends,
                                       at::Generator& random) {
  return std::make_shared<Model>(sizes, ends, random);
}

/// The source of a model's first weights.
at::Generator weight_generator(int64_t seed);

}  // namespace dtrain
