// Writes what dtrain makes of an image to standard output, for tests that compare it with Pillow's.
//
//   show-images decode FILE                  "WIDTH HEIGHT\n", then RGB bytes
//   show-images resize FILE WIDTH HEIGHT     the resized image, in the format of `decode`
//   show-images load FILE [--key N] [KEYS]   floats, as a model gets them
//   show-images sample SHARDS                the floats of every sample
//   show-images crops WIDTH HEIGHT [KEYS]    "LEFT TOP WIDTH HEIGHT\n" of 4,000 random crops
#include "dtrain/config/settings.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/loader/image_loader.hpp"

namespace dtrain::loader {
namespace {

void show(images::ImageView image) {
  fmt::print("{} {}\n", image.size.width, image.size.height);
  for (int64_t y = 0; y < image.size.height; ++y) {
    std::fwrite(image.row(y), images::kChannels, image.size.width, stdout);
  }
}

void show(std::span<const float> numbers) { std::fwrite(numbers.data(), 1, numbers.size_bytes(), stdout); }

void show_crops(images::Size image, const AugmentConfig& augment) {
  for (int64_t i = 0; i < 4000; ++i) {
    RandomGenerator random{RandomKey(i)};
    const images::Region crop = random_crop(image, augment.area, augment.aspect, random);
    fmt::print("{} {} {} {}\n", crop.left, crop.top, crop.size.width, crop.size.height);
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
  std::vector<float> numbers(image.size * image.size * images::kChannels);

  const std::string& command = words.at(0);
  if (command == "crops") return show_crops({std::stol(words.at(1)), std::stol(words.at(2))}, augment);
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
