#pragma once

#include <memory>
#include <optional>

#include "dtrain/core/background.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/device/named_tensors.hpp"
#include "dtrain/h5/element_type.hpp"
#include "dtrain/io/files.hpp"

namespace dtrain::checkpoint {

constexpr int64_t kCheckpointFormatVersion = 2;

/// Everything in a checkpoint except its tensors.
struct CheckpointHeader {
  int64_t step = 0;
  /// The run's config.ini.
  std::string config;
  /// What the model knows of its data: shapes, vocabularies and classes.
  Json data;
  /// The run's `Progress` as JSON: its position in the data, its best validations and the like.
  Json progress;
  /// What a run keeps of a user's model.file; null for any other model.
  std::shared_ptr<const std::string> script;
};

/// Returns the dtype that a checkpoint stores a tensor in: float32, float64 or int64, whatever its own is.
at::ScalarType stored_type(const at::Tensor& tensor);
ElementType element_of(const at::Tensor& tensor);

/// How many of `ranks` ranks it is worth dividing the reading or writing of this many bytes among.
inline int ranks_for(int64_t bytes, int ranks) {
  constexpr int64_t kBytesForEach = int64_t{128} << 20;
  return static_cast<int>(std::clamp<int64_t>(bytes / kBytesForEach, 1, ranks));
}

/// Throws InputError if a file of this format version is too new.
void check_version(const fs::path& path, int64_t version);

/// The readers throw InputError if the file is not a valid checkpoint, or does not fit the tensors given.
CheckpointHeader read_header(const fs::path& path);
void load_tensors(const fs::path& path, const NamedTensors& into, const ProgressCallback& on_progress);
/// Reads all tensors of an HDF5 group, such as "model", named by their paths within the group.
NamedTensors read_group(const fs::path& path, const std::string& group, const ProgressCallback& on_progress);

/// How large a checkpoint's model is, by the shapes of its tensors.
struct ModelExtent {
  int64_t tensors = 0;
  int64_t longest_axis = 0;
};
ModelExtent measure_model(const fs::path& path);

}  // namespace dtrain::checkpoint
