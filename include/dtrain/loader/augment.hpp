#pragma once

#include <span>

#include "dtrain/config/keys.hpp"
#include "dtrain/core/duration.hpp"
#include "dtrain/core/filesystem.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/images/image.hpp"

namespace dtrain::loader {

/// The magnitudes of augment.policy run from 0 to this.
constexpr int64_t kHighestMagnitude = 30;

struct AugmentConfig {
  bool flip = false;
  int64_t crop = 0;
  double area = 1;
  double aspect = 4.0 / 3;
  std::string policy = "none";
  int64_t rand_ops = 2;
  int64_t rand_magnitude = 9;
  double erase = 0;
  int64_t freq_masks = 0;
  int64_t freq_width = 27;
  int64_t time_masks = 0;
  double time_width = 0.05;
  int64_t time_warp = 0;
  std::vector<double> speeds = {1};
  fs::path noise;
  std::vector<double> noise_snr = {10, 20};
  double noise_share = 0.5;
  double mosaic = 0;
  Duration mosaic_off = Duration::epochs(0);
  /// For classify, this is the alpha of the Beta distribution. For detect, it is the share of blended
  /// samples.
  double mixup = 0;
  double mixup_alpha = 32;
  std::vector<int64_t> shorter;
  double scale = 0;
  double shift = 0;
  double hue = 0;
  double saturation = 0;
  double brightness = 0;

  void declare(config::Keys& keys);
  [[nodiscard]] bool has_resized_crop() const { return area < 1; }
  [[nodiscard]] bool changes_images() const { return flip || crop > 0 || has_resized_crop(); }
  [[nodiscard]] bool has_policy() const { return policy != "none"; }
  /// Whether an augmentation changes the values of pixels, which `changes_images` only moves.
  [[nodiscard]] bool changes_pixels() const { return has_policy() || erase > 0; }
  [[nodiscard]] bool has_detection_augmentation() const {
    return mosaic + scale + shift + hue + saturation + brightness > 0;
  }
  [[nodiscard]] bool has_masks() const { return freq_masks > 0 || time_masks > 0; }
  [[nodiscard]] bool has_spec_augment() const { return has_masks() || time_warp > 0; }
  [[nodiscard]] double slowest_speed() const { return std::ranges::min(speeds); }
  [[nodiscard]] double fastest_speed() const { return std::ranges::max(speeds); }
  [[nodiscard]] bool has_noise() const { return !noise.empty(); }
  /// Whether an augmentation needs the audio itself, and not only its features.
  [[nodiscard]] bool changes_audio() const {
    return slowest_speed() != 1 || fastest_speed() != 1 || has_noise();
  }
  /// Throws InputError if the augmentations that are turned on cannot be applied to arrays of this shape.
  void check(std::span<const int64_t> shape) const;
  /// The same for augment.policy and augment.erase.
  void check_pixels(std::span<const int64_t> shape, bool holds_bytes) const;
};

/// Whether an array's shape is taken for [channels, height, width], and not [height, width, channels].
inline bool has_channels_first(std::span<const int64_t> shape) {
  return shape.size() == 3 && shape[0] <= 4 && shape[2] > 4;
}

/// The height and the width within the shape of an array of two or three axes.
inline std::span<const int64_t, 2> height_and_width(std::span<const int64_t> shape) {
  return shape.subspan(has_channels_first(shape) ? 1 : 0).first<2>();
}

inline images::Size size_of_image(std::span<const int64_t> shape) {
  return {.width = height_and_width(shape)[1], .height = height_and_width(shape)[0]};
}

inline int64_t channels_of(std::span<const int64_t> shape) {
  return shape.size() == 2 ? 1 : shape[has_channels_first(shape) ? 0 : 2];
}

/// Throws InputError for an array such as [12, 64, 64], which is taken to have its channels last but seems to
/// have them first. The augmentation `key` would work along the wrong axes.
void check_channels_are_last(std::string_view key, std::span<const int64_t> shape);

/// Applies augment.flip and augment.crop in place to an image of two or three axes. `key` decides all random
/// choices. What a crop uncovers is filled with the bytes of `fill`, repeated along the image, or with zeros.
void augment(std::span<std::byte> image, std::span<const int64_t> shape, const AugmentConfig& config,
             RandomKey key, std::span<const std::byte> fill = {});

/// Chooses a region as torchvision's RandomResizedCrop does with scale=(area, 1), ratio=(1 / aspect, aspect).
images::Region random_crop(images::Size image, double area, double aspect, RandomGenerator& random);

/// Chooses the same square as torchvision's CenterCrop.
images::Region centre_crop(images::Size image, int64_t side);

}  // namespace dtrain::loader
