#pragma once

#include "run/weights/data_match.hpp"

namespace dtrain::run {

/// The weights of model.init, on the host. Only rank 0 reads them.
class InitialWeights {
 public:
  /// Reads the weights, and fits them and `spec` to each other, as `match_data` does.
  InitialWeights(const tasks::ConfiguredTask& task, const DatasetInfo& train, DataSpec& spec,
                 const ProgressCallback& on_progress);

  /// Whether the layers that depend on a field keep their trained weights, and so the field its old scaling.
  [[nodiscard]] bool keeps_layers_of(size_t field) const { return !match_.fresh_fields.contains(field); }

  /// Copies into `model`, which must be on the host, each tensor that matches one of its own in name and
  /// shape. Returns a line for the banner. Throws InputError if hardly any matches, or if a frozen one does
  /// not.
  std::string load_into(torch::nn::Module& model, std::vector<Warning>& warnings) const;

 private:
  ModelConfig config_;
  WeightSource source_;
  TensorsByName tensors_;
  DataMatch match_;
};

}  // namespace dtrain::run
