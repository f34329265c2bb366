#pragma once

#include "dtrain/drawing/drawing.hpp"
#include "dtrain/tasks/configured_task.hpp"

namespace dtrain::tasks {

/// In `Task::view` of a batch under mixup or CutMix: each sample's second label, and the share of its own.
constexpr const char* kMixedLabelView = "mixed_with";
constexpr const char* kOwnShareView = "own_share";

/// Throws InputError unless one of the task's inputs is an image, encoded or as an array.
void check_has_images(const ConfiguredTask& task, const DataSpec& data);

/// Turns the `Task::view` of a training batch back into images, each with what the loss is told about it.
std::vector<drawing::LabelledImage> labelled_images(const ConfiguredTask& task, const DataSpec& data,
                                                    const NamedTensors& view);

}  // namespace dtrain::tasks
