#pragma once

#include <memory>
#include <span>

#include "orientation.hpp"

namespace dtrain::images {

/// Decodes one format, after its header has been read. Sizes and regions ignore the EXIF orientation.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  [[nodiscard]] virtual Size size() const = 0;
  [[nodiscard]] virtual Orientation orientation() const = 0;
  /// A decoder can decode only once.
  virtual Image decode(Region region) = 0;
};

std::unique_ptr<Decoder> open_jpeg(std::span<const std::byte> bytes);
std::unique_ptr<Decoder> open_png(std::span<const std::byte> bytes);

}  // namespace dtrain::images
