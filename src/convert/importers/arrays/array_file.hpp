#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "convert/pipeline/import_context.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain {

/// The output's fields, which are also the flags that name the source's.
inline constexpr std::array kArrayFields = {"input", "target"};

/// The inputs and targets of some samples, open for reading from any number of threads.
class ArrayFile {
 public:
  virtual ~ArrayFile() = default;

  [[nodiscard]] virtual int64_t size() const = 0;
  [[nodiscard]] virtual const FieldLayout& layout(size_t field) const = 0;
  [[nodiscard]] virtual std::vector<Value> read(size_t field, Range samples) const = 0;

  /// The rows of `layout` in one sample.
  [[nodiscard]] virtual int64_t rows(size_t /*field*/, int64_t /*sample*/) const { return 1; }
  /// How many bytes must be unpacked to read any one sample.
  [[nodiscard]] virtual int64_t packed_bytes(size_t /*field*/) const { return 0; }
  /// Throws InputError if the value is damaged, which must not get a fresh checksum.
  virtual void check(size_t /*field*/, int64_t /*sample*/, const Value& /*value*/) const {}
  /// These two are the shard tool's own, or "".
  [[nodiscard]] virtual std::string name(int64_t /*sample*/) const { return ""; }
  [[nodiscard]] virtual std::string wording(int64_t /*sample*/) const { return ""; }
};

/// Where an ArrayFile is. None is kept open, since there may be thousands.
struct ArraySource {
  /// As it was given, and the file that has the inputs.
  fs::path given;
  fs::path path;
  RandomKey stamp;
  /// What its manifest says of each field.
  std::shared_ptr<const std::array<Legend, 2>> legends = std::make_shared<std::array<Legend, 2>>();
  std::function<std::shared_ptr<const ArrayFile>()> open;
};

/// The files in what was given: HDF5 files, .npz files, sets of .npy files, and folders or globs of them.
/// `names` are the fields' there.
std::vector<ArraySource> find_arrays(std::span<const fs::path> given, const std::vector<std::string>& names,
                                     Intake& intake);

/// From the file of the inputs and that of the targets.
std::shared_ptr<const ArrayFile> open_npy(std::span<const fs::path> files);
/// An array is unpacked to a file in `scratch` when it is first read.
std::shared_ptr<const ArrayFile> open_npz(const fs::path& file, std::span<const std::string> names,
                                          const fs::path& scratch);

InputError no_such_field(const fs::path& file, size_t field, const std::string& name,
                         std::span<const std::string> present);

/// Cuts samples that lie end to end.
std::vector<Value> samples_in(const Value& all, const ArrayFile& file, size_t field, Range samples);

}  // namespace dtrain
