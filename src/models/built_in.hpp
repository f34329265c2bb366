#pragma once

#include "dtrain/models/model.hpp"

/// The table of built-in models. Each line names a function, in the model's own file, that describes it.
#define DTRAIN_BUILT_IN_MODELS(X) \
  X(mlp_model)                    \
  X(cnn_model)                    \
  X(resnet18_model)               \
  X(resnet50_model)               \
  X(transformer_model)            \
  X(conformer_model)              \
  X(yolo_model)

namespace dtrain::models {

#define DTRAIN_DECLARE_MODEL(function) ModelKind function();
DTRAIN_BUILT_IN_MODELS(DTRAIN_DECLARE_MODEL)

}  // namespace dtrain::models
