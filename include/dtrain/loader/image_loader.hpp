#pragma once

#include <functional>
#include <vector>

#include "dtrain/core/error.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/images/resize.hpp"
#include "dtrain/loader/augment.hpp"
#include "dtrain/loader/image_cache.hpp"
#include "dtrain/shards/dataset.hpp"

namespace dtrain::loader {

/// The image.* keys, which say how an encoded image becomes a model's input. The defaults are ImageNet's.
struct ImageConfig {
  int64_t size = 224;
  std::optional<int64_t> train_size;
  double centre = 0.875;
  /// `mean` and `std` are for pixels from 0 to 1. Each lists red, green and blue, or one value for all.
  std::vector<double> mean = {0.485, 0.456, 0.406};
  std::vector<double> std = {0.229, 0.224, 0.225};
  std::optional<int64_t> shorter;
  /// This is no key, but what the training set's images of more than 8 bits were measured to use.
  std::optional<images::Levels> levels;

  void declare(config::Keys& keys);
  /// Throws InputError unless `mean` and `std` each have one value or three.
  void check() const;
  /// The side of the square that a model gets.
  [[nodiscard]] int64_t side(bool training) const { return training ? train_size.value_or(size) : size; }
  /// The length that an image's shorter side is resized to before the centre crop: side ÷ centre, rounded.
  [[nodiscard]] int64_t shorter_side(bool training = false) const;
  [[nodiscard]] Json to_json() const;
};

/// An image that is either decoded already, or still encoded, so that only the part in use need be decoded.
class ImageSource {
 public:
  explicit ImageSource(images::ImageView decoded) : view_(decoded) {}
  ImageSource(std::span<const std::byte> encoded, std::optional<images::Levels> levels)
      : encoded_(std::in_place, encoded, levels) {}

  [[nodiscard]] images::Size size() const { return encoded_ ? encoded_->size() : view_.size; }
  /// Returns the pixels of `region`, which are valid while this object lives. Call it only once.
  images::ImageView read(images::Region region) {
    return encoded_ ? decoded_.emplace(std::move(*encoded_).decode(region)).view() : view_.subview(region);
  }

 private:
  images::ImageView view_;
  std::optional<images::EncodedImage> encoded_;
  std::optional<images::Image> decoded_;
};

/// Calls `use` with a sample's image, taken from `cache` or added to it where possible. `cache` may be null.
/// An InputError from decoding or from `use` is thrown again with the sample's location and a remedy.
void with_image(const Sample& sample, size_t field, std::optional<images::Levels> levels, ImageCache* cache,
                const std::function<void(ImageSource&)>& use);

/// Decodes, crops, resizes and normalises images. Any number of threads may use one loader at once.
class ImageLoader {
 public:
  /// Throws InputError for settings that cannot be applied to encoded images.
  ImageLoader(ImageConfig image, AugmentConfig augment);

  [[nodiscard]] int64_t side(bool training) const { return image_.side(training); }

  /// Fills `out`, which is [side, side, 3]. A `key` is given in training, and decides the augmentation.
  /// Throws InputError if the image cannot be decoded; the caller should put its name before the message.
  void load(std::span<const std::byte> encoded, std::optional<RandomKey> key, std::span<float> out) const;
  /// Loads a sample's image, with errors that name the sample. A cached image is not read, and gives the same
  /// result. `cache` may be null. It is indexed by position, so it can serve only one field of one dataset.
  void load(const Sample& sample, size_t field, std::optional<RandomKey> key, ImageCache* cache,
            std::span<float> out) const;
  /// Loads a sample's image as bytes from 0 to 255, which a GPU then normalises with `scales` and `shifts`.
  /// The GPU must then apply augment.erase too, because no byte is normalised to exactly 0.
  void load(const Sample& sample, size_t field, std::optional<RandomKey> key, ImageCache* cache,
            std::span<uint8_t> out) const;

  /// A byte of channel c (red, green or blue) is normalised as byte × scales()[c] + shifts()[c].
  [[nodiscard]] std::span<const float> scales() const { return std::span(scales_).first(images::kChannels); }
  [[nodiscard]] std::span<const float> shifts() const { return std::span(shifts_).first(images::kChannels); }

 private:
  [[nodiscard]] images::Resizer make_resizer(images::Size image, std::optional<RandomKey> key) const;
  template <class T>
  void fill(ImageSource& source, std::optional<RandomKey> key, std::span<T> out) const;

  ImageConfig image_;
  AugmentConfig augment_;
  /// The channels' scales and shifts, repeated along a whole row, so that normalising is one vectorised loop.
  std::vector<float> scales_;
  std::vector<float> shifts_;
};

}  // namespace dtrain::loader
