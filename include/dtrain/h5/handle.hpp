#pragma once

#include <cstdint>
#include <string>
#include <utility>

/// A thread-safe wrapper of HDF5: every call into the HDF5 library is made under one global lock.
namespace dtrain::h5 {

/// Owns one HDF5 identifier of any kind.
class Handle {
 public:
  explicit Handle(int64_t id = -1) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  [[nodiscard]] int64_t get() const { return id_; }
  int64_t release() { return std::exchange(id_, -1); }
  explicit operator bool() const { return id_ >= 0; }

 private:
  int64_t id_;
};

std::string library_version();

}  // namespace dtrain::h5
