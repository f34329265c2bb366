#include "dtrain/loader/augment.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::loader {
namespace {

/// Rounds halves to the even number, as Python's round() does, so that crops equal torchvision's.
int64_t rounded(double value) { return std::llrint(value); }

}  // namespace

void AugmentConfig::declare(config::Keys& keys) {
  keys.add("augment.flip", flip, "mirror half of the training images left to right");
  keys.add("augment.crop", crop,
           "pad training images with this many pixels of zeros on each side, then crop them at random back "
           "to their size")
      .at_least(0);
  keys.add("augment.area", area,
           "the smallest share of an encoded image's area that a random resized crop covers, as 0.08; 1 "
           "turns that crop off")
      .between(0.001, 1);
  keys.add("augment.aspect", aspect,
           "the largest ratio of the longer side to the shorter in the random crop of augment.area")
      .between(1, 100);
  keys.add("augment.policy", policy,
           "the random changes of shape and colour that each training image gets, by TrivialAugment or "
           "RandAugment")
      .one_of({"none", "trivial", "rand"});
  keys.add("augment.rand_ops", rand_ops, "the number of operations that RandAugment applies to each image")
      .between(1, 100);
  keys.add("augment.rand_magnitude", rand_magnitude, "the strength of RandAugment's operations, from 0 to 30")
      .between(0, kHighestMagnitude);
  keys.add("augment.erase", erase,
           "the share of training images in which a random patch is set to 0 after normalisation, as 0.1")
      .between(0, 1);
  keys.add("augment.freq_masks", freq_masks,
           "the number of frequency bands that SpecAugment masks in each utterance")
      .between(0, 1000);
  keys.add("augment.freq_width", freq_width,
           "the most frequency bins in one of SpecAugment's frequency masks")
      .at_least(0);
  keys.add("augment.time_masks", time_masks,
           "the number of runs of frames that SpecAugment masks in each utterance")
      .between(0, 1000);
  keys.add("augment.time_width", time_width,
           "the longest of SpecAugment's time masks, as a share of the utterance's length")
      .between(0, 1);
  keys.add("augment.time_warp", time_warp,
           "the most frames by which SpecAugment's time warping moves a point of the utterance; 0 is off")
      .between(0, 10000);
  keys.add("augment.speeds", speeds,
           "the speeds of which each use of an utterance draws one, as in 0.9,1,1.1; it needs stored audio")
      .between(0.5, 2)
      .read = [this](std::string_view text) {
    config::values::read(text, speeds);
    if (speeds.empty()) speeds = {1};
  };
  // The noise may move, so a resumed run compares its fingerprint instead.
  keys.add("augment.noise", noise,
           "a dataset of audio that is mixed into training utterances; it needs stored audio")
      .resume(config::OnResume::free);
  keys.add("augment.noise_snr", noise_snr,
           "the lowest and highest signal-to-noise ratio of augment.noise in dB, or one ratio")
      .between(-100, 100)
      .read = [this](std::string_view text) {
    config::values::read(text, noise_snr);
    if (noise_snr.empty() || noise_snr.size() > 2 || !std::ranges::is_sorted(noise_snr)) {
      throw InputError("give one ratio, or the lowest and then the highest, as in 10,20");
    }
  };
  keys.add("augment.noise_share", noise_share, "the share of training utterances that get augment.noise")
      .between(0, 1);
  keys.add("augment.mosaic", mosaic,
           "for detect: the share of training images that are joined with three others in a mosaic")
      .between(0, 1);
  keys.add("augment.mosaic_off", mosaic_off,
           "for detect: the epochs or steps at the end of the run in which mosaic and mixup are turned off");
  keys.add(
          "augment.mixup", mixup,
          "for classify: the alpha of mixup, which blends a lane's samples in pairs, as 0.2; for detect: the "
          "share of images that are blended with another, as 0.15")
      .between(0, 4);
  keys.add("augment.mixup_alpha", mixup_alpha,
           "for detect: the alpha of the Beta distribution of mixup's weights; the larger, the nearer to a "
           "half")
      .between(1, 1000);
  keys.add("augment.shorter", shorter,
           "for detect: lengths, as 640, 720, 800, of which each training image draws one as its "
           "image.shorter")
      .between(1, 4096);
  keys.add("augment.scale", scale,
           "for detect: resize training images by a random factor within 1 ± this value, as 0.5")
      .between(0, 0.9);
  keys.add("augment.shift", shift,
           "for detect: move training images by up to this share of the input's width and height, as 0.1")
      .between(0, 0.5);
  keys.add("augment.hue", hue,
           "for detect: rotate the hue of training images by up to this share of the colour circle, as 0.015")
      .between(0, 0.5);
  keys.add("augment.saturation", saturation,
           "for detect: raise or lower the saturation of training images by up to this share, as 0.7")
      .between(0, 1);
  keys.add("augment.brightness", brightness,
           "for detect: raise or lower the brightness of training images by up to this share, as 0.4")
      .between(0, 1);
}

void AugmentConfig::check(std::span<const int64_t> shape) const {
  if (!changes_images()) return;
  if (has_resized_crop()) {
    throw InputError(
        "augment.area needs encoded images, but an input is an array of {}. Use augment.crop, or make the "
        "shards with dtrain-shard images.",
        shape_text(shape));
  }
  if (shape.size() != 2 && shape.size() != 3) {
    throw InputError(
        "augment.flip and augment.crop need images, but an input has the shape {}. Turn them off.",
        shape_text(shape));
  }
  if (crop >= std::ranges::min(height_and_width(shape))) {
    throw InputError(
        "augment.crop {} can move an image of {} out of view. It is the padding, not the size: try 2 or 4.",
        crop, shape_text(shape));
  }
}

void AugmentConfig::check_pixels(std::span<const int64_t> shape, bool holds_bytes) const {
  if (!changes_pixels()) return;
  if (shape.size() != 2 && shape.size() != 3) {
    throw InputError(
        "augment.policy and augment.erase need images, but an input has the shape {}. Leave them out.",
        shape_text(shape));
  }
  if (!has_policy() ||
      (holds_bytes && (channels_of(shape) == 1 || channels_of(shape) == images::kChannels))) {
    return;
  }
  throw InputError(
      "augment.policy needs grey or RGB images of uint8, but the input, of the shape {}, has {}. Store such "
      "images, or leave augment.policy out.",
      shape_text(shape), holds_bytes ? pluralize(channels_of(shape), "channel") : "another type");
}

void check_channels_are_last(std::string_view key, std::span<const int64_t> shape) {
  constexpr int64_t kFewChannels = 16;
  if (shape.size() != 3 || channels_of(shape) <= 4 || shape[0] == shape[1]) return;
  // A grid such as [32, 64, 48] has a first axis that is short, but long enough to be its height.
  const int64_t others = std::min(shape[1], shape[2]);
  const bool first_is_short = shape[0] <= kFewChannels ? shape[0] < others : 2 * shape[0] < others;
  if (shape[1] != shape[2] && !first_is_short) return;
  throw InputError(
      "{} takes an array of {} for [height, width, channels], but its channels seem to come first. "
      "Store them last, or turn that key off.",
      key, shape_text(shape));
}

void augment(std::span<std::byte> image, std::span<const int64_t> shape, const AugmentConfig& config,
             RandomKey key, std::span<const std::byte> fill) {
  const int64_t planes = has_channels_first(shape) ? shape[0] : 1;
  const int64_t height = height_and_width(shape)[0];
  const int64_t width = height_and_width(shape)[1];
  const int64_t pixel = std::ssize(image) / (planes * height * width);
  RandomGenerator random(key);
  const bool mirrored = random.below(2) == 1 && config.flip;
  const int64_t down = random.below((2 * config.crop) + 1) - config.crop;
  const int64_t right = random.below((2 * config.crop) + 1) - config.crop;

  const std::vector<std::byte> original(image.begin(), image.end());
  std::ranges::fill(image, std::byte{0});
  for (size_t at = 0; !fill.empty() && at < image.size(); at += fill.size()) {
    std::ranges::copy(fill.first(std::min(fill.size(), image.size() - at)), &image[at]);
  }
  for (int64_t top = 0; top < planes * height; top += height) {
    for (int64_t y = top + std::max<int64_t>(down, 0); y < top + std::min(height + down, height); ++y) {
      for (int64_t x = std::max<int64_t>(right, 0); x < std::min(width + right, width); ++x) {
        const int64_t from = ((y - down) * width) + (mirrored ? width - 1 - (x - right) : x - right);
        std::copy_n(&original[from * pixel], pixel, &image[((y * width) + x) * pixel]);
      }
    }
  }
}

images::Region random_crop(images::Size image, double area, double aspect, RandomGenerator& random) {
  const auto width = static_cast<double>(image.width);
  const auto height = static_cast<double>(image.height);
  constexpr int kCropAttempts = 10;
  for (int i = 0; i < kCropAttempts; ++i) {
    const double pixels = width * height * (area + ((1 - area) * random.uniform()));
    const double ratio = std::pow(aspect, (2 * random.uniform()) - 1);
    images::Region crop{.size = {rounded(std::sqrt(pixels * ratio)), rounded(std::sqrt(pixels / ratio))}};
    if (!crop.is_inside(image)) continue;
    crop.top = random.below(image.height - crop.size.height + 1);
    crop.left = random.below(image.width - crop.size.width + 1);
    return crop;
  }
  // No random crop fitted in the image, so take the largest centred crop that has an allowed aspect ratio.
  const images::Size size{.width = std::min(image.width, rounded(height * aspect)),
                          .height = std::min(image.height, rounded(width * aspect))};
  return {.left = (image.width - size.width) / 2, .top = (image.height - size.height) / 2, .size = size};
}

images::Region centre_crop(images::Size image, int64_t side) {
  const auto margin = [&](int64_t extent) { return rounded(static_cast<double>(extent - side) / 2); };
  return {.left = margin(image.width), .top = margin(image.height), .size = {side, side}};
}

}  // namespace dtrain::loader
