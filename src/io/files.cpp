#include "dtrain/io/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "dtrain/core/error.hpp"

namespace dtrain::io {
namespace {

int open_flags(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY | O_CLOEXEC;
  if (mode == File::Mode::update) return O_RDWR | O_CREAT | O_CLOEXEC;
  if (mode == File::Mode::overwrite) return O_WRONLY | O_CLOEXEC;
  return O_WRONLY | O_CREAT | O_CLOEXEC | (mode == File::Mode::append ? O_APPEND : O_TRUNC);
}

Error write_error(const fs::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT;
  return Error("cannot write {}: {}.{}", path.string(), errno_message(),
               full ? " Free some space, or have the quota raised." : "");
}

}  // namespace

File::File(fs::path path, Mode mode)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), open_flags(mode), 0666)) {
  if (descriptor_ >= 0) return;
  if (mode == Mode::read) throw InputError("cannot read {}: {}.", path_.string(), errno_message());
  throw write_error(path_);
}

File::~File() { ::close(descriptor_); }

void File::read_at(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}.", path_.string(), errno_message());
    if (count == 0) throw InputError("{} is cut short at byte {}. Copy it again.", path_.string(), offset);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw write_error(path_);
    bytes.remove_prefix(count);
  }
}

void File::write_at(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw write_error(path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::sync() {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) throw write_error(path_);
}

// NOLINTNEXTLINE(readability-make-member-function-const): taking a lock changes the descriptor's state.
File::Lock File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return Lock::taken;
  return errno == EWOULDBLOCK ? Lock::busy : Lock::unsupported;
}

bool File::is_at_its_path() const {
  struct stat own{};
  struct stat named{};
  return ::fstat(descriptor_, &own) == 0 && ::stat(path_.c_str(), &named) == 0 && own.st_ino == named.st_ino;
}

AtomicFile::AtomicFile(fs::path path, Writers writers)
    : path_(std::move(path)), temporary_(path_.parent_path() / ("." + path_.filename().string() + ".tmp")) {
  if (writers == Writers::many) temporary_ += fmt::format("-{}-{}", host_name(), getpid());
  // A temporary file left by a killed process may be a hard link to a good file, so never write into it.
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

void AtomicFile::commit(const std::function<void()>& before_rename) {
  File(temporary_, File::Mode::read).sync();
  before_rename();
  fs::rename(temporary_, path_);
  File(fs::absolute(path_).parent_path(), File::Mode::read).sync();
}

void write_atomically(const fs::path& path, std::string_view contents) {
  AtomicFile file(path);
  File(file.temporary(), File::Mode::replace).write(contents);
  file.commit();
}

fs::path unused_name(const fs::path& path) {
  fs::path name = path;
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number) {
    name = fmt::format("{}.{}", path.string(), number);
  }
  return name;
}

bool is_own_file(const fs::path& path) {
  struct stat link{};
  struct stat file{};
  return ::lstat(path.c_str(), &link) == 0 && ::stat(path.c_str(), &file) == 0 &&
         link.st_uid == ::geteuid() && file.st_uid == ::geteuid();
}

std::string read_kernel_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

std::string read_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  if (!fs::is_regular_file(path)) throw InputError("{} is not a file.", path.string());
  std::string contents(fs::file_size(path), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && ::access(path.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw InputError("cannot write in the folder {}: {}. Choose another.", path.string(), error.message());
  }
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace dtrain::io
