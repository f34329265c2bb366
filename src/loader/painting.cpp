#include "dtrain/loader/scenes.hpp"

namespace dtrain::scenes {
namespace {

/// Resizes and tints the visible part of one image into its place on the canvas.
void draw_tile(PictureSource& source, const Placement& place, const images::Tint& tint, Canvas canvas) {
  if (const images::Size found = source.size(); found != place.source) {
    throw InputError("the image is {} by {}, but its size field says {} by {}", found.width, found.height,
                     place.source.width, place.source.height);
  }
  const images::Region window{
      .left = place.mirrored ? place.whole.right() - place.seen.right() : place.seen.left - place.whole.left,
      .top = place.seen.top - place.whole.top,
      .size = place.seen.size};
  images::Resizer resizer({.size = place.source}, place.whole.size, window);
  if (place.mirrored) resizer.mirror();
  uint8_t* corner = canvas.pixels + (place.seen.top * canvas.stride) + (place.seen.left * images::kChannels);
  resizer.apply(source.read(resizer.needed()), tint, corner, canvas.stride);
}

}  // namespace

void paint(const Scene& layout, PictureCache* cache, Canvas canvas) {
  for (const Tile& tile : layout.tiles) {
    use_picture(tile.sample, kPicture, cache,
                [&](PictureSource& source) { draw_tile(source, tile.place, layout.tint, canvas); });
  }
}

void paint(std::span<const std::byte> encoded, const Placement& place, Canvas canvas) {
  PictureSource source(encoded);
  draw_tile(source, place, {}, canvas);
}

}  // namespace dtrain::scenes
