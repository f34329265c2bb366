#pragma once

#include <span>

#include "dtrain/config/keys.hpp"
#include "dtrain/core/duration.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/images/image.hpp"

namespace dtrain::loader {

struct AugmentConfig {
  bool flip = false;
  int64_t crop = 0;
  double area = 1;
  double aspect = 4.0 / 3;
  int64_t freq_masks = 0;
  int64_t freq_width = 27;
  int64_t time_masks = 0;
  double time_width = 0.05;
  double mosaic = 0;
  Duration mosaic_off = Duration::epochs(0);
  double scale = 0;
  double shift = 0;
  double hue = 0;
  double saturation = 0;
  double brightness = 0;

  void declare(config::Keys& keys);
  [[nodiscard]] bool has_resized_crop() const { return area < 1; }
  [[nodiscard]] bool changes_images() const { return flip || crop > 0 || has_resized_crop(); }
  [[nodiscard]] bool has_detection_augmentation() const {
    return mosaic + scale + shift + hue + saturation + brightness > 0;
  }
  [[nodiscard]] bool has_spec_augment() const { return freq_masks > 0 || time_masks > 0; }
  /// Throws InputError if the augmentations that are turned on cannot be applied to arrays of this shape.
  void check(std::span<const int64_t> shape) const;
};

/// Applies augment.flip and augment.crop in place to an array of [height, width] or [height, width,
/// channels]. `key` decides all random choices. The elements may be of any type whose zero is all zero bytes.
void augment(std::span<std::byte> image, std::span<const int64_t> shape, const AugmentConfig& config,
             RandomKey key);

/// Chooses a region as torchvision's RandomResizedCrop does with scale=(area, 1), ratio=(1 / aspect, aspect).
images::Region random_crop(images::Size image, double area, double aspect, RandomGenerator& random);

/// Chooses the same square as torchvision's CenterCrop.
images::Region centre_crop(images::Size image, int64_t side);

}  // namespace dtrain::loader
