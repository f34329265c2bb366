#include "part_file.hpp"

#include <limits>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kWriteBufferBytes = size_t{1} << 16;

/// The offsets at which a PartFile's index entries and its JSON begin.
using Footer = std::array<int64_t, 2>;

}  // namespace

PartFile::PartFile(const fs::path& path, const shards::FieldLayouts& fields)
    : path_(path),
      input_(input_part(fields)),
      atomic_(path, io::AtomicFile::Writers::many),
      file_(atomic_.temporary(), io::File::Mode::replace) {}

void PartFile::add(const PendingSample& sample) {
  shards::SampleParts parts = sample.values;
  parts.push_back(bytes_of_elements(sample.name));
  parts.push_back(bytes_of_elements(sample.target_text));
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
    link = std::string(as_text(bytes_of(sample.input_file->checksum))) +
           fs::absolute(sample.input_file->path).string();
    parts.at(input_) = bytes_of_elements(link);
    sizes.at(input_) = sample.input_file->bytes;
  }
  for (const std::span part : parts) append(part);
  const PartFileEntry entry{.end = size_,
                            .stratum = sample.stratum,
                            .content_hash = sample.content_hash,
                            .held_out = sample.held_out ? 1 : 0,
                            .linked = sample.input_file ? 1 : 0};
  for (const std::span<const std::byte> bytes : {bytes_of(entry), bytes_of_elements(sizes)}) {
    entries_.insert(entries_.end(), bytes.begin(), bytes.end());
  }
}

void PartFile::try_sample(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    bad_samples_.emplace_back(error.what());
  }
}

void PartFile::append(std::span<const std::byte> bytes) {
  size_ += std::ssize(bytes);
  const bool is_small = bytes.size() < kWriteBufferBytes;
  if (is_small) buffer_ += as_text(bytes);
  if (is_small && buffer_.size() < kWriteBufferBytes) return;
  write(bytes_of_elements(buffer_));
  buffer_.clear();
  if (!is_small) write(bytes);
}

void PartFile::write(std::span<const std::byte> bytes) {
  checksum_ = checksum(bytes, checksum_);
  file_.write(as_text(bytes));
}

void PartFile::commit() {
  const Footer footer = {size_, size_ + std::ssize(entries_)};
  const std::string notes = to_json_line({{"tally", warnings_.to_json()}, {"bad", bad_samples_}});
  append(entries_);
  append(bytes_of_elements(notes));
  append(bytes_of(footer));
  write(bytes_of_elements(buffer_));
  file_.write(as_text(bytes_of(checksum_)));
  fs::rename(atomic_.temporary(), path_);
}

bool PartFile::is_intact(const fs::path& path) {
  std::error_code absent;
  const int64_t end = static_cast<int64_t>(fs::file_size(path, absent)) - int64_t{sizeof(uint32_t)};
  if (absent || end < int64_t{sizeof(Footer)}) return false;
  uint32_t expected = 0;
  io::File(path, io::File::Mode::read).read_at(end, std::as_writable_bytes(std::span(&expected, 1)));
  uint32_t found = 0;
  io::read_in_blocks(path, [&](int64_t offset, std::span<const std::byte> bytes) {
    found = checksum(bytes.first(std::clamp<int64_t>(end - offset, 0, std::ssize(bytes))), found);
  });
  return found == expected;
}

PartFileIndex PartFileIndex::read(const fs::path& path, size_t parts) {
  const io::File file(path, io::File::Mode::read);
  Footer footer{};
  const auto end = static_cast<int64_t>(fs::file_size(path) - sizeof footer - sizeof(uint32_t));
  file.read_at(end, std::as_writable_bytes(std::span(footer)));
  if (footer[0] < 0 || footer[0] > footer[1] || footer[1] > end) {
    throw Error("{} is damaged. Remove it, and run this again.", path.string());
  }
  std::vector<std::byte> bytes(end - footer[0]);
  file.read_at(footer[0], bytes);
  const auto entry_bytes = static_cast<size_t>(footer[1] - footer[0]);
  const Json notes = parse_json(as_text(std::span(bytes).subspan(entry_bytes)));

  const size_t size_bytes = parts * sizeof(uint32_t);
  const size_t count = entry_bytes / (sizeof(PartFileEntry) + size_bytes);
  PartFileIndex tail{.entries = std::vector<PartFileEntry>(count),
                     .sizes = std::vector<uint32_t>(count * parts),
                     .warnings = notes.at("tally"),
                     .bad_samples = notes.at("bad")};
  for (size_t i = 0; i < count; ++i) {
    const std::byte* entry = &bytes[i * (sizeof(PartFileEntry) + size_bytes)];
    std::memcpy(&tail.entries[i], entry, sizeof(PartFileEntry));
    std::memcpy(&tail.sizes[i * parts], entry + sizeof(PartFileEntry), size_bytes);
  }
  return tail;
}

std::vector<std::byte> read_linked_file(std::span<const std::byte> link, int64_t bytes) {
  uint32_t expected = 0;
  std::memcpy(&expected, link.data(), sizeof expected);
  const fs::path path = as_text(link.subspan(sizeof expected));
  std::vector<std::byte> contents(bytes);
  io::File(path, io::File::Mode::read).read_at(0, contents);
  if (checksum(contents) != expected) {
    throw InputError(
        "{} changed while it was being sharded. Run this again once nothing is changing the folder.",
        path.string());
  }
  return contents;
}

}  // namespace dtrain::convert
