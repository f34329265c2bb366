#include "dtrain/loader/policy.hpp"

#include <cmath>

namespace dtrain::loader {
namespace {

using images::Operation;

/// The amounts that a policy's operations have at the highest magnitude.
struct PolicyRanges {
  double shear;
  double right;
  double down;
  double degrees;
  double enhancement;
  double dropped_bits;
};

PolicyRanges ranges_of(const AugmentConfig& config, images::Size image) {
  if (config.policy == "trivial") {
    return {.shear = 0.99, .right = 32, .down = 32, .degrees = 135, .enhancement = 0.99, .dropped_bits = 6};
  }
  // The paper moves images of 331 pixels by up to 150.
  constexpr double kMove = 150.0 / 331;
  return {.shear = 0.3,
          .right = kMove * static_cast<double>(image.width),
          .down = kMove * static_cast<double>(image.height),
          .degrees = 30,
          .enhancement = 0.9,
          .dropped_bits = 4};
}

/// Interpolates in float from the nearer end, as torch.linspace does. Its rounding decides the whole pixels
/// of a translation, and the first level that is solarized.
double at_magnitude(double lowest, double highest, int64_t magnitude) {
  const auto first = static_cast<float>(lowest);
  const auto last = static_cast<float>(highest);
  const float step = (last - first) / kHighestMagnitude;
  if (magnitude < kHighestMagnitude / 2) return std::fma(step, static_cast<float>(magnitude), first);
  return std::fma(step, static_cast<float>(magnitude - kHighestMagnitude), last);
}

double amount_of(Operation operation, const PolicyRanges& ranges, int64_t magnitude, double sign) {
  const auto up_to = [&](double highest) { return at_magnitude(0, highest, magnitude); };
  switch (operation) {
    case Operation::shear_x:
    case Operation::shear_y:
      return sign * up_to(ranges.shear);
    case Operation::translate_x:
      return sign * up_to(ranges.right);
    case Operation::translate_y:
      return sign * up_to(ranges.down);
    case Operation::rotate:
      return sign * up_to(ranges.degrees);
    case Operation::brightness:
    case Operation::colour:
    case Operation::contrast:
    case Operation::sharpness:
      return sign * up_to(ranges.enhancement);
    case Operation::posterize:
      return std::round(8 - up_to(ranges.dropped_bits));
    case Operation::solarize:
      return at_magnitude(1, 0, magnitude);
    default:
      return 0;
  }
}

}  // namespace

std::vector<PolicyStep> draw_policy(const AugmentConfig& config, images::Size image, RandomKey sample) {
  if (!config.has_policy()) return {};
  const bool is_trivial = config.policy == "trivial";
  const PolicyRanges ranges = ranges_of(config, image);
  RandomGenerator random(sample.with("policy"));
  std::vector<PolicyStep> steps(is_trivial ? 1 : config.rand_ops);
  for (PolicyStep& step : steps) {
    step.operation = static_cast<Operation>(random.below(images::kOperations));
    const int64_t magnitude = is_trivial ? random.below(kHighestMagnitude + 1) : config.rand_magnitude;
    step.amount = amount_of(step.operation, ranges, magnitude, random.below(2) == 0 ? 1 : -1);
  }
  return steps;
}

void apply_policy(const AugmentConfig& config, const images::PackedImage& image, RandomKey sample) {
  for (const PolicyStep& step : draw_policy(config, image.size, sample)) {
    images::apply(step.operation, step.amount, image);
  }
}

void apply_policy(const AugmentConfig& config, std::span<std::byte> image, std::span<const int64_t> shape,
                  RandomKey sample) {
  if (!config.has_policy()) return;
  auto* stored = reinterpret_cast<uint8_t*>(image.data());
  images::PackedImage packed{.bytes = stored, .size = size_of_image(shape), .channels = channels_of(shape)};
  if (!has_channels_first(shape)) return apply_policy(config, packed, sample);
  std::vector<uint8_t> interleaved(image.size());
  packed.bytes = interleaved.data();
  const auto for_each_pair = [&](const auto& copy) {
    for (int64_t c = 0; c < packed.channels; ++c) {
      for (int64_t i = 0; i < packed.pixels(); ++i) {
        copy(stored[(c * packed.pixels()) + i], interleaved[(i * packed.channels) + c]);
      }
    }
  };
  for_each_pair([](uint8_t in_plane, uint8_t& in_pixel) { in_pixel = in_plane; });
  apply_policy(config, packed, sample);
  for_each_pair([](uint8_t& in_plane, uint8_t in_pixel) { in_plane = in_pixel; });
}

images::Region draw_erased(const AugmentConfig& config, images::Size image, RandomKey sample) {
  RandomGenerator random(sample.with("erase"));
  if (random.uniform() >= config.erase) return {};
  const auto between = [&](double low, double high) { return low + ((high - low) * random.uniform()); };
  constexpr int kEraseAttempts = 10;
  for (int i = 0; i < kEraseAttempts; ++i) {
    const double pixels = static_cast<double>(image.width * image.height) * between(0.02, 0.33);
    const double tallness = std::exp(between(std::log(0.3), std::log(3.3)));
    images::Region patch{.size = {.width = std::llrint(std::sqrt(pixels / tallness)),
                                  .height = std::llrint(std::sqrt(pixels * tallness))}};
    if (patch.size.width >= image.width || patch.size.height >= image.height) continue;
    patch.top = random.below(image.height - patch.size.height + 1);
    patch.left = random.below(image.width - patch.size.width + 1);
    return patch;
  }
  return {};
}

void erase(std::span<std::byte> image, std::span<const int64_t> shape, images::Region patch) {
  const auto [width, height] = size_of_image(shape);
  const int64_t planes = has_channels_first(shape) ? shape[0] : 1;
  const int64_t pixel = std::ssize(image) / (planes * height * width);
  for (int64_t top = 0; top < planes * height; top += height) {
    for (int64_t y = top + patch.top; y < top + patch.bottom(); ++y) {
      std::ranges::fill(image.subspan(((y * width) + patch.left) * pixel, patch.size.width * pixel),
                        std::byte{0});
    }
  }
}

}  // namespace dtrain::loader
