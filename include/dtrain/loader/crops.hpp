#pragma once

#include "dtrain/core/random.hpp"
#include "dtrain/images/picture.hpp"

namespace dtrain {

/// Chooses a region as torchvision's RandomResizedCrop does with scale=(area, 1), ratio=(1 / aspect, aspect).
images::Region random_crop(images::Size picture, double area, double aspect, Generator& random);

/// Chooses the same square as torchvision's CenterCrop.
images::Region centre_crop(images::Size picture, int64_t side);

}  // namespace dtrain
