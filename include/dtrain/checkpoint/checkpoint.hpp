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
ElementType element_of(const at::Tensor& stored);

/// Writes the file atomically. The tensors are on the host, and named by their paths. The last call of
/// `on_progress` comes just before the file appears, and may throw to prevent that.
void write_checkpoint(const fs::path& path, const CheckpointHeader& header, const NamedTensors& tensors,
                      const ProgressCallback& on_progress);

/// The readers throw InputError if the file is not a valid checkpoint, or does not fit the tensors given.
CheckpointHeader read_header(const fs::path& path);
bool has_tensor(const fs::path& path, const std::string& name);
void load_tensors(const fs::path& path, const NamedTensors& into, const ProgressCallback& on_progress);
/// Reads all tensors of an HDF5 group, such as "model", named by their paths within the group.
NamedTensors read_group(const fs::path& path, const std::string& group, const ProgressCallback& on_progress);

/// How large a checkpoint's model is, by the shapes of its tensors.
struct ModelExtent {
  int64_t tensors = 0;
  int64_t longest_axis = 0;
};
ModelExtent measure_model(const fs::path& path);

/// Reads the whole file, and describes its damage, if it has any. Throws InputError if the file may be
/// intact, but this user cannot read it or it is too new for this dtrain.
std::optional<std::string> find_damage(const fs::path& path, const ProgressCallback& on_progress);

}  // namespace dtrain::checkpoint
