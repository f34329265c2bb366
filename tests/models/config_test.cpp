#include <gtest/gtest.h>

#include "dtrain/core/error.hpp"
#include "dtrain/models/model.hpp"

namespace dtrain::models {
namespace {

ModelConfig resolved_with_defaults(const std::string& name, const ModelSizes& defaults) {
  add_model({.name = name, .defaults = defaults, .make = model_kind("mlp").make});
  ModelConfig model;
  model.name = name;
  model.resolve();
  return model;
}

TEST(PluggedInModel, LeavesUnsetTheSizesThatItDoesNotHave) {
  EXPECT_FALSE(resolved_with_defaults("sizeless", {}).width.has_value());
}

TEST(PluggedInModel, GetsAllItsDefaults) {
  const ModelSizes sizes =
      resolved_with_defaults("sized", {.kernel = 4, .channels = 3, .options = "slope=2"}).sizes();
  EXPECT_EQ(sizes.kernel, 4);
  EXPECT_EQ(sizes.channels, 3);
  EXPECT_EQ(sizes.options, "slope=2");
}

TEST(PluggedInModel, NeedsAWidthForItsHeads) {
  EXPECT_THROW(resolved_with_defaults("headed", {.heads = 2}), InputError);
}

}  // namespace
}  // namespace dtrain::models
