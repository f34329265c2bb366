#pragma once

namespace torch::jit {
struct Module;
}

/// Changes to a scripted detector that is built from torchvision's parts. They last only while the model is
/// loaded, and must be made before its first call.
namespace dtrain::tasks {

/// Casts the outputs of the heads, and the features that anchors are made from, to fp32. Under autocast,
/// anchors, proposals, boxes, targets and scores then stay in fp32. Returns whether it found all those parts.
bool keep_boxes_in_fp32(const torch::jit::Module& model);

/// Makes one of torchvision's own models return each mask as its head gives it, within its box, and not
/// pasted into a tensor of the image's size. Returns whether it did.
bool leave_masks_in_boxes(const torch::jit::Module& model);

/// Stops GeneralizedRCNNTransform from resizing training images. Returns false if the model needs one size.
bool stop_resizing_in_training(const torch::jit::Module& model);

}  // namespace dtrain::tasks
