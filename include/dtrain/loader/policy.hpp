// The random choices of augment.policy and augment.erase.
#pragma once

#include <vector>

#include "dtrain/images/operations.hpp"
#include "dtrain/loader/augment.hpp"

namespace dtrain::loader {

struct PolicyStep {
  images::Operation operation;
  double amount;
};

/// Draws an image's operations by TrivialAugment (Müller and Hutter 2021) in its wide ranges, or by
/// RandAugment (Cubuk et al. 2020). The ranges and their 31 magnitudes are torchvision's.
std::vector<PolicyStep> draw_policy(const AugmentConfig& config, images::Size image, RandomKey sample);

/// Applies the operations of `draw_policy` in place.
void apply_policy(const AugmentConfig& config, const images::PackedImage& image, RandomKey sample);
/// The same for an array of bytes, whose shape `AugmentConfig::check_pixels` has accepted.
void apply_policy(const AugmentConfig& config, std::span<std::byte> image, std::span<const int64_t> shape,
                  RandomKey sample);

/// Draws the patch of Random Erasing (Zhong et al. 2020), with torchvision's range of areas and aspect
/// ratios. The patch is empty for an image that is left whole.
images::Region draw_erased(const AugmentConfig& config, images::Size image, RandomKey sample);

/// Sets a patch to 0 in all channels, of an array with two or three axes and any type of number.
void erase(std::span<std::byte> image, std::span<const int64_t> shape, images::Region patch);

}  // namespace dtrain::loader
