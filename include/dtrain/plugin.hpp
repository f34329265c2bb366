#pragma once

#include <ATen/ATen.h>

#include "dtrain/models/image_layers.hpp"
#include "dtrain/tasks/fields.hpp"

/// Begins the function that dtrain calls when it loads a plug-in. In its body, call `dtrain::add_model` and
/// `dtrain::add_task`. DTRAIN_INTERFACE comes from the CMake target dtrain::plugin.
#define DTRAIN_PLUGIN                                                               \
  extern "C" [[gnu::visibility("default")]] const char* dtrain_plugin_interface() { \
    return DTRAIN_INTERFACE;                                                        \
  }                                                                                 \
  extern "C" [[gnu::visibility("default")]] void dtrain_plugin_register()
