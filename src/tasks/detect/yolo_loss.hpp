#pragma once

#include "dtrain/models/yolo.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::tasks {

/// The loss of one head of a YOLO. `corners` is [batch, objects, 4] and `labels` is [batch, objects], with
/// -1 for padding. The scalars are the weighted box, class and edge losses. The count is the sum of the
/// cells' target scores, and at least 1 for each image. Nothing is read back from the device.
Loss yolo_loss(const models::Yolo::Output& output, const at::Tensor& corners, const at::Tensor& labels);

}  // namespace dtrain::tasks
