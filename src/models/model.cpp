#include "dtrain/models/model.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include "dtrain/core/error.hpp"
#include "models/built_in.hpp"

namespace dtrain {
namespace {

std::vector<ModelKind>& known_models() {
#define DTRAIN_DESCRIBE_MODEL(function) function(),
  static std::vector<ModelKind> kinds = {DTRAIN_BUILT_IN_MODELS(DTRAIN_DESCRIBE_MODEL)};
  return kinds;
}

}  // namespace

std::span<const ModelKind> model_kinds() { return known_models(); }

void add_model(ModelKind kind) {
  if (kind.name != lower_case(kind.name) || kind.make == nullptr ||
      std::ranges::count(model_kinds(), kind.name, &ModelKind::name) > 0) {
    throw InputError("plugin: the model {} needs a `make`, and a new name in lower case.",
                     excerpt(kind.name));
  }
  if (kind.defaults.heads > 0 && kind.defaults.width == 0) {
    throw InputError("plugin: the model {} has heads, so it needs a default width.", excerpt(kind.name));
  }
  known_models().push_back(std::move(kind));
}

const ModelKind& model_kind(const std::string& name) {
  const auto found = std::ranges::find(model_kinds(), name, &ModelKind::name);
  if (found == model_kinds().end()) throw InputError("there is no model {}.", excerpt(name));
  return *found;
}

ops::DropoutMask Dropout::next_mask() {
  return {.rate = rate_, .key = key_, .salt = static_cast<int64_t>(RandomKey(uses_++).bits())};
}

at::Generator weight_generator(int64_t seed) {
  return at::make_generator<at::CPUGeneratorImpl>(RandomKey(seed).with("weights").bits());
}

}  // namespace dtrain
