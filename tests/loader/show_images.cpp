// Writes what dtrain makes of an image to standard output, for tests that compare it with Pillow's.
//
//   show-images decode FILE                  "WIDTH HEIGHT\n", then RGB bytes
//   show-images resize FILE WIDTH HEIGHT     the resized image, in the format of `decode`
//   show-images load FILE [--key N] [KEYS]   floats, as a model gets them
//   show-images sample SHARDS                the floats of every sample
//   show-images crops WIDTH HEIGHT [KEYS]    "LEFT TOP WIDTH HEIGHT\n" of 4,000 random crops
//   show-images erased WIDTH HEIGHT [KEYS]   the same of 4,000 patches of augment.erase, for keys from 0
//   show-images cutmix WIDTH HEIGHT ALPHA    the same of 4,000 patches of CutMix
//   show-images steps WIDTH HEIGHT [KEYS]    a line of "OPERATION AMOUNT" pairs for each of 20,000 keys from
//   0 show-images operate FILE LIST CHANNELS   the bytes that each such pair in the file LIST makes of the
//   image
#include <fstream>

#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/loader/image_loader.hpp"
#include "dtrain/loader/mixup.hpp"
#include "dtrain/loader/policy.hpp"

namespace dtrain::loader {
namespace {

void show(images::ImageView image) {
  fmt::print("{} {}\n", image.size.width, image.size.height);
  for (int64_t y = 0; y < image.size.height; ++y) {
    std::fwrite(image.row(y), images::kChannels, image.size.width, stdout);
  }
}

void show(std::span<const float> numbers) { std::fwrite(numbers.data(), 1, numbers.size_bytes(), stdout); }

void show_regions(const std::vector<std::string>& words, const AugmentConfig& augment) {
  const images::Size image{std::stol(words.at(1)), std::stol(words.at(2))};
  const auto draw = [&](RandomKey key) {
    if (words[0] == "erased") return draw_erased(augment, image, key);
    if (words[0] == "cutmix") return cutmix_patch(std::stod(words.at(3)), image, key);
    RandomGenerator random(key);
    return random_crop(image, augment.area, augment.aspect, random);
  };
  for (int64_t i = 0; i < 4000; ++i) {
    const images::Region region = draw(RandomKey(i));
    fmt::print("{} {} {} {}\n", region.left, region.top, region.size.width, region.size.height);
  }
}

void show_steps(images::Size image, const AugmentConfig& augment) {
  for (int64_t i = 0; i < 20000; ++i) {
    for (const PolicyStep& step : draw_policy(augment, image, RandomKey(i))) {
      fmt::print("{} {} ", static_cast<int>(step.operation), step.amount);
    }
    fmt::print("\n");
  }
}

/// With one channel, the operations are applied to the image's red.
void show_operations(images::ImageView image, const std::string& list, int64_t channels) {
  std::ifstream pairs(list);
  int operation = 0;
  for (double amount = 0; pairs >> operation >> amount;) {
    std::vector<uint8_t> bytes;
    for (int64_t y = 0; y < image.size.height; ++y) {
      for (int64_t x = 0; x < image.size.width; ++x) {
        std::copy_n(image.row(y) + (x * images::kChannels), channels, std::back_inserter(bytes));
      }
    }
    images::apply(static_cast<images::Operation>(operation), amount,
                  {.bytes = bytes.data(), .size = image.size, .channels = channels});
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  }
}

void run(std::span<const std::string> arguments) {
  ImageConfig image;
  AugmentConfig augment;
  std::optional<int64_t> key;
  config::Keys keys;
  image.declare(keys);
  augment.declare(keys);
  keys.add("key", key, "none", "what to augment by");
  const auto [settings, words] = config::parse_command_line(arguments, keys);
  keys.apply(settings);
  const ImageLoader loader(image, augment);
  const int64_t side = image.side(key.has_value());
  std::vector<float> numbers(side * side * images::kChannels);

  const std::string& command = words.at(0);
  if (command == "crops" || command == "erased" || command == "cutmix") return show_regions(words, augment);
  if (command == "steps") return show_steps({std::stol(words.at(1)), std::stol(words.at(2))}, augment);
  if (command == "sample") {
    const auto data = Dataset::open(words.at(1), {"input"});
    for (int64_t position = 0; position < data->size(); ++position) {
      loader.load(data->at(position), 0, std::nullopt, nullptr, numbers);
      show(numbers);
    }
    return;
  }
  const std::string file = io::read_file(words.at(1));
  const auto bytes = std::as_bytes(std::span(file));
  if (command == "load") {
    loader.load(bytes, key ? std::optional(RandomKey(*key)) : std::nullopt, numbers);
    return show(numbers);
  }
  const images::Image decoded = images::EncodedImage(bytes).decode();
  if (command == "decode") return show(decoded.view());
  if (command == "operate") return show_operations(decoded.view(), words.at(2), std::stol(words.at(3)));
  show(images::resize(decoded.view(), {std::stol(words.at(2)), std::stol(words.at(3))}).view());
}

}  // namespace
}  // namespace dtrain::loader

int main(int argc, char** argv) {
  try {
    dtrain::loader::run(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return dtrain::exit_status(error);
  }
}
