#include "decoder.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/images/format.hpp"

namespace dtrain::images {
namespace {

std::unique_ptr<Decoder> open_by_content(std::span<const std::byte> bytes) {
  const std::string_view format = format_of(bytes);
  if (format == "JPEG") return open_jpeg(bytes);
  if (format == "PNG") return open_png(bytes);
  if (bytes.empty()) throw InputError("it is empty");
  if (format.empty()) throw InputError("it is neither a JPEG nor a PNG");
  throw InputError("its format is {}, and only JPEG and PNG are read", format);
}

}  // namespace

EncodedImage::EncodedImage(std::span<const std::byte> bytes) : decoder_(open_by_content(bytes)) {
  const auto [width, height] = size();
  if (width * height > kMaxPixels) {
    throw InputError("it is {} by {} pixels, over the limit of {} in all", width, height,
                     with_commas(kMaxPixels));
  }
}

EncodedImage::~EncodedImage() = default;

Size EncodedImage::size() const { return decoder_->orientation().displayed_size(decoder_->size()); }

Image EncodedImage::decode(Region region) && {
  if (!region.is_inside(size())) throw Error("a region to decode lies outside its image.");
  const std::unique_ptr<Decoder> decoder = std::move(decoder_);
  const Orientation orientation = decoder->orientation();
  return orientation.upright(decoder->decode(orientation.stored_region(region, decoder->size())));
}

Image EncodedImage::decode() && {
  const Region whole{.size = size()};
  return std::move(*this).decode(whole);
}

}  // namespace dtrain::images
