#include "dtrain/core/paced.hpp"

#include <algorithm>
#include <vector>

namespace dtrain {
namespace {

constexpr int64_t kPiece = int64_t{4} << 20;
constexpr int64_t kBytesPerSync = int64_t{128} << 20;

}  // namespace

void PacedFile::write_at(int64_t offset, std::span<const std::byte> bytes) {
  for (int64_t at = 0; at < std::ssize(bytes); at += kPiece) {
    const auto piece = bytes.subspan(at, std::min(kPiece, std::ssize(bytes) - at));
    file_.write_at(offset + at, piece);
    unsynced_ += std::ssize(piece);
    if (unsynced_ >= kBytesPerSync) sync();
    pulse_();
  }
}

void PacedFile::sync() {
  file_.sync();
  unsynced_ = 0;
}

void read_in_pieces(const fs::path& path,
                    const std::function<void(int64_t, std::span<const std::byte>)>& take) {
  const File source(path, File::Mode::read);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::vector<std::byte> piece;
  for (int64_t at = 0; at < size; at += kPiece) {
    piece.resize(std::min(kPiece, size - at));
    source.read_at(at, piece);
    take(at, piece);
  }
}

void copy_in_pieces(const fs::path& from, const fs::path& to, const Pulse& pulse) {
  PacedFile copy(to, pulse);
  read_in_pieces(from,
                 [&](int64_t offset, std::span<const std::byte> bytes) { copy.write_at(offset, bytes); });
}

}  // namespace dtrain
