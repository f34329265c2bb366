#include "dtrain/io/blocks.hpp"

#include <algorithm>
#include <vector>

namespace dtrain::io {
namespace {

constexpr int64_t kBlockBytes = int64_t{4} << 20;
constexpr int64_t kBytesPerSync = int64_t{128} << 20;

}  // namespace

void BlockWriter::write_at(int64_t offset, std::span<const std::byte> bytes) {
  for (int64_t at = 0; at < std::ssize(bytes); at += kBlockBytes) {
    const auto block = bytes.subspan(at, std::min(kBlockBytes, std::ssize(bytes) - at));
    file_.write_at(offset + at, block);
    unsynced_ += std::ssize(block);
    if (unsynced_ >= kBytesPerSync) sync();
    on_progress_();
  }
}

void BlockWriter::sync() {
  file_.sync();
  unsynced_ = 0;
}

void read_in_blocks(const fs::path& path,
                    const std::function<void(int64_t, std::span<const std::byte>)>& consume) {
  const File source(path, File::Mode::read);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::vector<std::byte> block;
  for (int64_t at = 0; at < size; at += kBlockBytes) {
    block.resize(std::min(kBlockBytes, size - at));
    source.read_at(at, block);
    consume(at, block);
  }
}

void copy_in_blocks(const fs::path& from, const fs::path& to, const ProgressCallback& on_progress) {
  BlockWriter copy(to, on_progress);
  read_in_blocks(from,
                 [&](int64_t offset, std::span<const std::byte> bytes) { copy.write_at(offset, bytes); });
}

}  // namespace dtrain::io
