// The cache uses System V shared memory, for two reasons. Linux lets processes attach to a segment that is
// already marked for removal, so nothing leaks. And writing to a full /dev/shm, as in containers, is fatal.
#include "dtrain/loader/image_cache.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>

#include "dtrain/core/error.hpp"
#include "dtrain/core/random.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::loader {
namespace {

/// Each sample has a slot, which holds kEmpty, kClaimed, or the heap offset of the image's pixels. The
/// image's Size is stored just before its pixels.
constexpr int64_t kEmpty = 0;
constexpr int64_t kClaimed = 1;

using Atomic = std::atomic_ref<int64_t>;
static_assert(Atomic::is_always_lock_free);

int64_t entry_bytes(images::Size size) { return int64_t{sizeof size} + size.bytes(); }

/// Returns a token that tells this segment from one with the same id on another node or at another time.
int64_t new_token() {
  const int64_t now = std::chrono::system_clock::now().time_since_epoch().count();
  return static_cast<int64_t>(RandomKey(now).with(getpid()).with(io::host_name()).bits() >> 1);
}

}  // namespace

/// The shared segment holds this header, then the slots, then the heap of pixels. All start as zeros.
struct ImageCache::Header {
  int64_t token;
  int64_t samples;
  int64_t capacity;
  int64_t used;
  int64_t sealed;
};

void ImageCache::Detach::operator()(Header* header) const { shmdt(header); }

ImageCache::ImageCache(int segment) : segment_(segment) {
  shmid_ds status{};
  void* memory = shmctl(segment, IPC_STAT, &status) == 0 ? shmat(segment, nullptr, 0) : MAP_FAILED;
  if (memory == MAP_FAILED) {
    throw Error(
        "cannot reach the image cache on {}: {}. A node's ranks must share its memory, as containers do with "
        "--ipc=host. Or turn the cache off with data.cache_gb 0.",
        io::host_name(), errno_message());
  }
  header_.reset(static_cast<Header*>(memory));
  // Keep the cache out of core dumps, or each rank that crashes would write all of it to disk.
  madvise(memory, status.shm_segsz, MADV_DONTDUMP);
}

std::unique_ptr<ImageCache> ImageCache::create(int64_t bytes, int64_t samples) {
  if (bytes < 0 || samples < 0) throw Error("an image cache cannot have a negative size.");
  const size_t size = sizeof(Header) + (samples * sizeof(int64_t)) + bytes;
  const int segment = shmget(IPC_PRIVATE, size, IPC_CREAT | SHM_NORESERVE | 0600);
  if (segment < 0) {
    throw Error(
        "cannot get {} of shared memory for the image cache on {}: {}. Lower data.cache_gb, or see the "
        "limits with `ipcs -l`.",
        bytes_text(bytes), io::host_name(), errno_message());
  }
  std::unique_ptr<ImageCache> cache;
  const std::exception_ptr failure = catch_exception([&] { cache.reset(new ImageCache(segment)); });
  shmctl(segment, IPC_RMID, nullptr);
  if (failure) std::rethrow_exception(failure);
  *cache->header_ = {.token = new_token(), .samples = samples, .capacity = bytes};
  return cache;
}

std::unique_ptr<ImageCache> ImageCache::attach(const std::string& address) {
  const int64_t segment = parse_integer(address.substr(0, address.find(':'))).value_or(-1);
  std::unique_ptr<ImageCache> cache(new ImageCache(static_cast<int>(segment)));
  if (cache->address() != address || Atomic(cache->header_->sealed) != 0) {
    throw Error("there is no open image cache {} on {}. Turn the cache off with data.cache_gb 0.",
                excerpt(address), io::host_name());
  }
  return cache;
}

std::string ImageCache::address() const { return fmt::format("{}:{}", segment_, header_->token); }

void ImageCache::seal() { Atomic(header_->sealed).store(1); }

std::optional<images::ImageView> ImageCache::find(int64_t position) const {
  const int64_t offset = Atomic(slot(position));
  if (offset == kEmpty || offset == kClaimed) return std::nullopt;
  images::ImageView view{.pixels = heap() + offset};
  std::memcpy(&view.size, view.pixels - sizeof view.size, sizeof view.size);
  view.stride = view.size.width * images::kChannels;
  return view;
}

bool ImageCache::can_insert(int64_t position, images::Size size) const {
  return Atomic(slot(position)) == kEmpty && entry_bytes(size) <= header_->capacity - used_bytes();
}

void ImageCache::insert(int64_t position, images::ImageView image) {
  int64_t state = kEmpty;
  if (!Atomic(slot(position)).compare_exchange_strong(state, kClaimed)) return;
  const int64_t bytes = entry_bytes(image.size);
  int64_t begin = used_bytes();
  do {
    // If the image does not fit, its slot can stay claimed, since the cache never frees any room.
    if (bytes > header_->capacity - begin) return;
  } while (!Atomic(header_->used).compare_exchange_weak(begin, begin + bytes));

  std::memcpy(heap() + begin, &image.size, sizeof image.size);
  const int64_t offset = begin + int64_t{sizeof image.size};
  const int64_t row_bytes = image.size.width * images::kChannels;
  for (int64_t y = 0; y < image.size.height; ++y) {
    std::memcpy(heap() + offset + (y * row_bytes), image.row(y), row_bytes);
  }
  Atomic(slot(position)).store(offset);
}

int64_t ImageCache::used_bytes() const { return Atomic(header_->used); }

int64_t& ImageCache::slot(int64_t position) const {
  if (position < 0 || header_->samples == 0) {
    throw Error("an image cache of {} has no position {}.", pluralize(header_->samples, "sample"), position);
  }
  // All uses of a sample in an epoch share its image: see `Sample::position`.
  return reinterpret_cast<int64_t*>(header_.get() + 1)[position % header_->samples];
}

uint8_t* ImageCache::heap() const {
  return reinterpret_cast<uint8_t*>(header_.get() + 1) + (header_->samples * sizeof(int64_t));
}

}  // namespace dtrain::loader
