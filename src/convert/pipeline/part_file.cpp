#include "part_file.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "dtrain/core/error.hpp"
#include "dtrain/core/paced.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain {
namespace {

constexpr size_t kWriteBufferBytes = size_t{1} << 16;

/// The offsets at which a PartFile's index entries and its JSON begin.
using Footer = std::array<int64_t, 2>;

}  // namespace

Piece::Piece(const fs::path& path, const Layouts& fields)
    : path_(path),
      input_(input_part(fields)),
      atomic_(path, AtomicFile::Writers::many),
      file_(atomic_.temporary(), File::Mode::replace) {}

void Piece::add(const Draft& sample) {
  SampleParts parts = sample.values;
  parts.push_back(bytes_in(sample.name));
  parts.push_back(bytes_in(sample.wording));
  std::vector<uint32_t> sizes;
  for (const std::span part : parts) {
    if (part.size() > std::numeric_limits<uint32_t>::max()) {
      throw InputError("{} has a field of {}, and the limit is 4 GiB. Does its first axis count the samples?",
                       excerpt(sample.name), bytes_text(std::ssize(part)));
    }
    sizes.push_back(part.size());
  }
  std::string link;
  if (sample.input_file) {
    link = std::string(text_of(bytes_of(sample.input_file->checksum))) +
           fs::absolute(sample.input_file->path).string();
    parts.at(input_) = bytes_in(link);
    sizes.at(input_) = sample.input_file->bytes;
  }
  for (const std::span part : parts) put(part);
  const PieceEntry entry{.end = size_,
                         .stratum = sample.stratum,
                         .contents = sample.contents,
                         .held_out = sample.held_out ? 1 : 0,
                         .linked = sample.input_file ? 1 : 0};
  for (const std::span<const std::byte> bytes : {bytes_of(entry), bytes_in(sizes)}) {
    entries_.insert(entries_.end(), bytes.begin(), bytes.end());
  }
}

void Piece::guard(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    bad_.emplace_back(error.what());
  }
}

void Piece::put(std::span<const std::byte> bytes) {
  size_ += std::ssize(bytes);
  const bool is_small = bytes.size() < kWriteBufferBytes;
  if (is_small) waiting_ += text_of(bytes);
  if (is_small && waiting_.size() < kWriteBufferBytes) return;
  write(bytes_in(waiting_));
  waiting_.clear();
  if (!is_small) write(bytes);
}

void Piece::write(std::span<const std::byte> bytes) {
  checksum_ = checksum(bytes, checksum_);
  file_.write(text_of(bytes));
}

void Piece::commit() {
  const Footer footer = {size_, size_ + std::ssize(entries_)};
  const std::string notes = to_line({{"tally", tally_.to_json()}, {"bad", bad_}});
  put(entries_);
  put(bytes_in(notes));
  put(bytes_of(footer));
  write(bytes_in(waiting_));
  file_.write(text_of(bytes_of(checksum_)));
  fs::rename(atomic_.temporary(), path_);
}

bool Piece::is_whole(const fs::path& path) {
  std::error_code absent;
  const int64_t end = static_cast<int64_t>(fs::file_size(path, absent)) - int64_t{sizeof(uint32_t)};
  if (absent || end < int64_t{sizeof(Footer)}) return false;
  uint32_t expected = 0;
  File(path, File::Mode::read).read_at(end, std::as_writable_bytes(std::span(&expected, 1)));
  uint32_t found = 0;
  read_in_pieces(path, [&](int64_t offset, std::span<const std::byte> bytes) {
    found = checksum(bytes.first(std::clamp<int64_t>(end - offset, 0, std::ssize(bytes))), found);
  });
  return found == expected;
}

PieceTail PieceTail::read(const fs::path& path, size_t parts) {
  const File file(path, File::Mode::read);
  Footer footer{};
  const auto end = static_cast<int64_t>(fs::file_size(path) - sizeof footer - sizeof(uint32_t));
  file.read_at(end, std::as_writable_bytes(std::span(footer)));
  if (footer[0] < 0 || footer[0] > footer[1] || footer[1] > end) {
    throw Error("{} is damaged. Remove it, and run this again.", path.string());
  }
  std::vector<std::byte> bytes(end - footer[0]);
  file.read_at(footer[0], bytes);
  const auto entry_bytes = static_cast<size_t>(footer[1] - footer[0]);
  const Json notes = Json::parse(text_of(std::span(bytes).subspan(entry_bytes)));

  const size_t size_bytes = parts * sizeof(uint32_t);
  const size_t count = entry_bytes / (sizeof(PieceEntry) + size_bytes);
  PieceTail tail{.entries = std::vector<PieceEntry>(count),
                 .sizes = std::vector<uint32_t>(count * parts),
                 .tally = notes.at("tally"),
                 .bad = notes.at("bad")};
  for (size_t i = 0; i < count; ++i) {
    const std::byte* entry = &bytes[i * (sizeof(PieceEntry) + size_bytes)];
    std::memcpy(&tail.entries[i], entry, sizeof(PieceEntry));
    std::memcpy(&tail.sizes[i * parts], entry + sizeof(PieceEntry), size_bytes);
  }
  return tail;
}

std::vector<std::byte> read_linked_file(std::span<const std::byte> link, int64_t bytes) {
  uint32_t expected = 0;
  std::memcpy(&expected, link.data(), sizeof expected);
  const fs::path path = text_of(link.subspan(sizeof expected));
  std::vector<std::byte> contents(bytes);
  File(path, File::Mode::read).read_at(0, contents);
  if (checksum(contents) != expected) {
    throw InputError(
        "{} changed while it was being sharded. Run this again once nothing is changing the folder.",
        path.string());
  }
  return contents;
}

}  // namespace dtrain
