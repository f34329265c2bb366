#include "dtrain/pt2/archive.hpp"

#include <zip.h>

#include <list>
#include <utility>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::pt2 {
namespace {

/// Deflate makes no data smaller by more than this factor.
constexpr uint64_t kMaxCompression = 1100;

constexpr const char* kLeftOut = "extra/checksums_of_left_out";

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

/// Opens a source that its owner may go on using.
zip_t* open_source(const Source& source, int flags) {
  zip_t* opened = zip_open_from_source(source.get(), flags, nullptr);
  if (opened != nullptr) zip_source_keep(source.get());
  return opened;
}

}  // namespace

Archive::Archive(Zip zip, std::string name, int64_t bytes)
    : zip_(std::move(zip)), name_(std::move(name)), bytes_(bytes) {
  for (int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    const char* entry = zip_get_name(zip_.get(), i, ZIP_FL_ENC_RAW);
    const std::string path = entry == nullptr ? "" : entry;
    if (!path.ends_with('/')) records_.emplace(path.substr(path.find('/') + 1), i);
  }
}

std::unique_ptr<Archive> Archive::if_exported(Zip zip, std::string name, int64_t bytes) {
  if (!zip) return nullptr;
  std::unique_ptr<Archive> archive(new Archive(std::move(zip), std::move(name), bytes));
  return archive->has("archive_format") || archive->has("models/model.json") ? std::move(archive) : nullptr;
}

std::unique_ptr<Archive> Archive::open(const fs::path& path) {
  // If the file cannot be opened at all, File throws with the system's reason.
  const io::File readable(path, io::File::Mode::read);
  Zip zip(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!zip && path.extension() == ".pt2") {
    throw InputError(
        "{} is not a whole zip file, as a .pt2 is: it is cut short or damaged, or is a pickle, which dtrain "
        "never loads. Copy it again, or write it with {}.",
        path.string(), kHowToExport);
  }
  return if_exported(std::move(zip), path.string(), static_cast<int64_t>(fs::file_size(path)));
}

std::unique_ptr<Archive> Archive::in_memory(std::string_view bytes, std::string name) {
  return if_exported(Zip(open_source(source_of(bytes), ZIP_RDONLY), zip_discard), std::move(name),
                     std::ssize(bytes));
}

void Archive::refuse(std::string_view reason) const {
  throw InputError("{} is damaged: {}. Copy it again, or write it with {}.", name_, reason, kHowToExport);
}

int64_t Archive::size(const std::string& record) const {
  if (!has(record)) refuse(fmt::format("it has no {}", excerpt(record)));
  zip_stat_t about{};
  if (zip_stat_index(zip_.get(), records_.at(record), 0, &about) != 0 ||
      std::cmp_greater(about.comp_size, bytes_) || about.size > kMaxCompression * about.comp_size) {
    refuse(fmt::format("its {} has an impossible size", excerpt(record)));
  }
  return static_cast<int64_t>(about.size);
}

void Archive::read_into(const std::string& record, std::span<std::byte> out) const {
  if (size(record) != std::ssize(out)) {
    refuse(fmt::format("its {} has {} bytes, and should have {}", excerpt(record), size(record), out.size()));
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(zip_.get(), records_.at(record), 0), zip_fclose);
  // libzip compares the checksum only when a read meets the end.
  char beyond = 0;
  if (!file || zip_fread(file.get(), out.data(), out.size()) != std::ssize(out) ||
      zip_fread(file.get(), &beyond, 1) != 0) {
    refuse(fmt::format("its {} cannot be read, or does not match its checksum", excerpt(record)));
  }
}

std::string Archive::read(const std::string& record) const {
  if (size(record) > kMaxTextBytes) {
    throw InputError("{}: its {} is over the limit of {} MiB. Export a model with fewer operations.", name_,
                     excerpt(record), kMaxTextBytes >> 20);
  }
  std::string text(size(record), '\0');
  read_into(record, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string Archive::copy_without(const std::set<std::string>& left_out) const {
  const auto require = [&](bool succeeded) {
    if (!succeeded) refuse("its records cannot be copied");
  };
  const Source memory = source_of({});
  // libzip reads the records only when the copy is closed.
  std::list<std::string> contents;
  Zip copy(open_source(memory, ZIP_TRUNCATE), zip_discard);
  require(copy != nullptr);
  const auto add = [&](const std::string& record, const std::string& bytes) {
    Source source = source_of(bytes);
    const int64_t added = zip_file_add(copy.get(), ("model/" + record).c_str(), source.get(), 0);
    require(added >= 0);
    std::ignore = source.release();
    // The date is 1 January 1980, a zip file's first.
    require(zip_file_set_dostime(copy.get(), added, 0, 33, 0) == 0);
    require(zip_set_file_compression(copy.get(), added, ZIP_CM_DEFLATE, 1) == 0);
  };
  std::string checksums;
  for (const auto& [record, index] : records_) {
    if (zip_stat_t about{}; left_out.contains(record) && zip_stat_index(zip_.get(), index, 0, &about) == 0) {
      checksums += fmt::format("{:08x}\n", about.crc);
    } else if (record != kLeftOut) {
      std::string& bytes = contents.emplace_back(size(record), '\0');
      read_into(record, std::as_writable_bytes(std::span(bytes)));
      add(record, bytes);
    }
  }
  add(kLeftOut, contents.emplace_back(checksums));
  require(zip_close(copy.get()) == 0);
  std::ignore = copy.release();
  zip_stat_t about{};
  require(zip_source_stat(memory.get(), &about) == 0 && zip_source_open(memory.get()) == 0);
  std::string bytes(about.size, '\0');
  require(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  zip_source_close(memory.get());
  return bytes;
}

}  // namespace dtrain::pt2
