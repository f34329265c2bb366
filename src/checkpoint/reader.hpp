#pragma once

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::checkpoint {

class DamageError : public InputError {
 public:
  DamageError(const fs::path& path, const std::string& what)
      : InputError("{} is damaged: {}. Use an earlier checkpoint.", path.string(), what), finding_(what) {}
  [[nodiscard]] const char* finding() const { return finding_.what(); }

 private:
  std::runtime_error finding_;
};

/// Reads a checkpoint's datasets, and verifies each against its checksum. HDF5 checks the rest of the file.
class CheckpointReader {
 public:
  /// Receives a range of a dataset's elements, and their values.
  using BlockConsumer = std::function<void(Range, std::span<const std::byte>)>;

  explicit CheckpointReader(const fs::path& path);

  [[nodiscard]] const h5::Reader& reader() const { return reader_; }
  [[nodiscard]] const nlohmann::json& checksums() const { return checksums_; }

  /// Refuses a dataset that declares more values than the file could hold, before memory is taken for them.
  [[nodiscard]] h5::Array open(const std::string& name) const;
  /// Throws InputError unless the dataset has the tensor's shape.
  [[nodiscard]] h5::Array open_for(const std::string& name, const at::Tensor& tensor) const;
  [[nodiscard]] std::string text(const std::string& name) const;
  [[nodiscard]] Json object(const std::string& name) const;
  [[nodiscard]] std::shared_ptr<const std::string> script() const;
  /// Fills a tensor, on any device.
  void load(const std::string& name, const at::Tensor& tensor, const ProgressCallback& on_progress) const;

  /// Reads a range of an array's elements, a few megabytes at a time. Returns their CRC-32, unverified.
  static uint32_t read_blocks(const h5::Array& array, ElementType element, Range elements,
                              const BlockConsumer& consume);
  /// Does the same into a one-dimensional tensor, which has the size of the range.
  static uint32_t read_into(const h5::Array& array, Range elements, const at::Tensor& flat,
                            const ProgressCallback& on_progress);
  /// Throws DamageError unless `crc` is the dataset's checksum.
  void check(const std::string& name, uint32_t crc) const;

 private:
  h5::Reader reader_;
  /// The checksums are null in format 1, and in a file whose owner has edited it and removed them.
  nlohmann::json checksums_;
};

}  // namespace dtrain::checkpoint
