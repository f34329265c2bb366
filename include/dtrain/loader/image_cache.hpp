#pragma once

#include <memory>
#include <optional>
#include <string>

#include "dtrain/images/image.hpp"

namespace dtrain::loader {

/// Caches one dataset's decoded images by sample index, in memory that a node's processes share. It fills as
/// images are first used, and never evicts: with shuffled samples, evicting would not raise the hit rate.
///
/// The cache is lock-free. An image becomes visible only once it is complete, so a process that dies while
/// writing loses just that image. Memory is committed as the cache fills, does not count against /dev/shm,
/// and is freed when the last process ends, even by a crash.
class ImageCache {
 public:
  /// Reserves `bytes` for pixels, plus 8 bytes of index for each sample. Throws Error if the system refuses.
  static std::unique_ptr<ImageCache> create(int64_t bytes, int64_t samples);
  /// Opens a cache that another process created. Throws Error if it is not on this node, or is sealed.
  static std::unique_ptr<ImageCache> attach(const std::string& address);
  /// Returns the string that another process of the same user passes to `attach`.
  [[nodiscard]] std::string address() const;
  /// Makes every later `attach` fail.
  void seal();

  /// Returns the cached image, if there is one. The view is valid for as long as this object lives.
  [[nodiscard]] std::optional<images::ImageView> find(int64_t position) const;
  /// Whether `insert` would now store an image of this size, and so whether to decode all of the image.
  [[nodiscard]] bool can_insert(int64_t position, images::Size size) const;
  /// Stores a copy of an image, unless the cache is full or another writer has claimed the position.
  void insert(int64_t position, images::ImageView image);
  /// The bytes that all processes together have filled.
  [[nodiscard]] int64_t used_bytes() const;

 private:
  struct Header;
  struct Detach {
    void operator()(Header* header) const;
  };

  explicit ImageCache(int segment);
  [[nodiscard]] int64_t& slot(int64_t position) const;
  [[nodiscard]] uint8_t* heap() const;

  int segment_;
  std::unique_ptr<Header, Detach> header_;
};

}  // namespace dtrain::loader
