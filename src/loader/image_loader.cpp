#include "dtrain/loader/image_loader.hpp"

#include <cmath>

#include "dtrain/loader/policy.hpp"

namespace dtrain::loader {
namespace {

using images::kChannels;

std::vector<double> by_channel(const std::vector<double>& values) {
  return values.size() == 1 ? std::vector<double>(kChannels, values[0]) : values;
}

}  // namespace

void ImageConfig::declare(config::Keys& keys) {
  keys.add("image.size", size,
           "the side, in pixels, of the square that encoded images are resized and cropped to; for detect, "
           "the square that they are scaled to fit in")
      .between(1, 4096);
  keys.add("image.shorter", shorter, "none",
           "for detect: the most pixels that an image's shorter side may have once it is scaled")
      .between(1, 4096);
  keys.add("image.train_size", train_size, "auto",
           "the side of the square in training, as 176; auto is image.size, which validation, eval and "
           "predict always use")
      .between(1, 4096);
  keys.add("image.centre", centre,
           "the share of an encoded image's shorter side that the centre crop keeps, in evaluation and in "
           "training without augment.area")
      .between(0.1, 1);
  keys.add("image.mean", mean,
           "the means subtracted from an encoded image's red, green and blue, with pixels scaled from 0 to 1")
      .between(0, 1);
  keys.add("image.std", std,
           "the standard deviations that red, green and blue are divided by, after image.mean is subtracted")
      .between(0.001, 1);
}

void ImageConfig::check() const {
  for (const auto& [name, list] : {std::pair{"mean", &mean}, std::pair{"std", &std}}) {
    if (list->size() == 1 || list->size() == kChannels) continue;
    throw InputError("image.{} has {}. Give three, for red, green and blue, or one for all.", name,
                     pluralize(std::ssize(*list), "number"));
  }
}

int64_t ImageConfig::shorter_side(bool training) const {
  return std::llrint(static_cast<double>(side(training)) / centre);
}

Json ImageConfig::to_json() const {
  return {{"size", size},
          {"centre", centre},
          {"resize", shorter_side()},
          {"mean", by_channel(mean)},
          {"std", by_channel(std)}};
}

void with_image(const Sample& sample, size_t field, std::optional<images::Levels> levels, ImageCache* cache,
                const std::function<void(ImageSource&)>& use) {
  const std::optional<images::ImageView> cached =
      cache != nullptr ? cache->find(sample.position) : std::nullopt;
  const Value encoded = cached ? Value() : sample.read(field);
  try {
    ImageSource source = cached ? ImageSource(*cached) : ImageSource(encoded.bytes, levels);
    if (cached || cache == nullptr || !cache->can_insert(sample.position, source.size())) return use(source);
    const images::ImageView whole = source.read({.size = source.size()});
    cache->insert(sample.position, whole);
    ImageSource decoded(whole);
    use(decoded);
  } catch (const InputError& error) {
    throw InputError("{}: {}. Replace the image, or leave it out of the shards.", sample.place(),
                     error.what());
  }
}

ImageLoader::ImageLoader(ImageConfig image, AugmentConfig augment)
    : image_(std::move(image)), augment_(std::move(augment)) {
  image_.check();
  if (augment_.crop > 0) {
    throw InputError(
        "augment.crop is for arrays of one size, but the inputs are encoded images. Crop them with "
        "augment.area, such as 0.08.");
  }
  const std::vector<double> mean = by_channel(image_.mean);
  const std::vector<double> deviation = by_channel(image_.std);
  for (int64_t i = 0; i < std::max(side(true), side(false)) * kChannels; ++i) {
    scales_.push_back(static_cast<float>(1 / (255 * deviation[i % kChannels])));
    shifts_.push_back(static_cast<float>(-mean[i % kChannels] / deviation[i % kChannels]));
  }
}

void ImageLoader::load(std::span<const std::byte> encoded, std::optional<RandomKey> key,
                       std::span<float> out) const {
  try {
    ImageSource source(encoded, image_.levels);
    fill(source, key, out);
  } catch (const InputError& error) {
    throw InputError("{}. Give a whole image file.", error.what());
  }
}

void ImageLoader::load(const Sample& sample, size_t field, std::optional<RandomKey> key, ImageCache* cache,
                       std::span<float> out) const {
  with_image(sample, field, image_.levels, cache, [&](ImageSource& source) { fill(source, key, out); });
}

void ImageLoader::load(const Sample& sample, size_t field, std::optional<RandomKey> key, ImageCache* cache,
                       std::span<uint8_t> out) const {
  with_image(sample, field, image_.levels, cache, [&](ImageSource& source) { fill(source, key, out); });
}

images::Resizer ImageLoader::make_resizer(images::Size image, std::optional<RandomKey> key) const {
  RandomGenerator random(key.value_or(RandomKey()));
  const bool mirrored = random.below(2) == 1 && augment_.flip && key;
  images::Region from{.size = image};
  const int64_t length = side(key.has_value());
  images::Size scaled = images::with_shorter_side(image, image_.shorter_side(key.has_value()));
  if (key && augment_.has_resized_crop()) {
    from = random_crop(image, augment_.area, augment_.aspect, random);
    scaled = {.width = length, .height = length};
  }
  images::Resizer resizer(from, scaled, centre_crop(scaled, length));
  if (mirrored) resizer.flip_horizontally();
  return resizer;
}

template <class T>
void ImageLoader::fill(ImageSource& source, std::optional<RandomKey> key, std::span<T> out) const {
  const int64_t length = side(key.has_value());
  const images::Size size{.width = length, .height = length};
  const int64_t count = length * kChannels;
  if (std::ssize(out) != size.bytes()) {
    throw Error("an image of {} numbers was given room for {}.", size.bytes(), out.size());
  }
  const images::Resizer resizer = make_resizer(source.size(), key);
  const images::ImageView needed = source.read(resizer.input_region());
  const auto render = [&](uint8_t* bytes) {
    resizer.apply(needed, {}, bytes, count);
    if (key) apply_policy(augment_, {.bytes = bytes, .size = size}, *key);
  };
  if constexpr (std::is_same_v<T, uint8_t>) {
    render(out.data());
  } else {
    images::Image rendered(size);
    render(rendered.row(0));
    for (int64_t y = 0; y < length; ++y) {
      const uint8_t* levels = rendered.row(y);
      float* row = &out[y * count];
      for (int64_t i = 0; i < count; ++i) row[i] = (static_cast<float>(levels[i]) * scales_[i]) + shifts_[i];
    }
    if (!key) return;
    erase(std::as_writable_bytes(out), std::array{length, length, kChannels},
          draw_erased(augment_, size, *key));
  }
}

}  // namespace dtrain::loader
