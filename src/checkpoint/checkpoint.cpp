#include "dtrain/checkpoint/checkpoint.hpp"

#include <ATen/ATen.h>

#include "checkpoint/reader.hpp"

namespace dtrain::checkpoint {

void check_version(const fs::path& path, int64_t version) {
  if (version <= kCheckpointFormatVersion) return;
  throw InputError("{} has format version {}, and this dtrain reads up to {}. Use a newer dtrain.",
                   path.string(), version, kCheckpointFormatVersion);
}

at::ScalarType stored_type(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return at::kLong;
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

ElementType element_of(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return ElementType::int64;
  return tensor.scalar_type() == at::kDouble ? ElementType::float64 : ElementType::float32;
}

CheckpointHeader read_header(const fs::path& path) {
  if (path.extension() == ".safetensors" || path.extension() == ".pt" || path.extension() == ".pth") {
    throw InputError(
        "{} is a model's weights or code, and not a dtrain checkpoint. Give a run's folder. To make a run of "
        "other weights, train with --model.init or --model.file, and --run.stop_after 0steps.",
        path.string());
  }
  const h5::Reader reader(path);
  const auto version = reader.read_attribute("format_version");
  const auto step = reader.read_attribute("step");
  if (!version || !step) {
    throw InputError("{} is not a dtrain checkpoint. Give a run's folder, or a file in its checkpoints/.",
                     path.string());
  }
  check_version(path, *version);
  const CheckpointReader file(path);
  return {.step = *step,
          .config = file.text("config"),
          .data = file.object("data"),
          .progress = file.object("progress"),
          .script = file.script()};
}

ModelExtent measure_model(const fs::path& path) {
  const CheckpointReader file(path);
  ModelExtent extent;
  for (const std::string& name : file.reader().arrays()) {
    if (!name.starts_with("model/")) continue;
    ++extent.tensors;
    const std::vector<int64_t> shape = file.open(name).shape();
    for (const int64_t length : shape) extent.longest_axis = std::max(extent.longest_axis, length);
  }
  return extent;
}

void load_tensors(const fs::path& path, const NamedTensors& into, const ProgressCallback& on_progress) {
  const CheckpointReader file(path);
  for (const auto& [name, tensor] : into) file.load(name, tensor, on_progress);
}

NamedTensors read_group(const fs::path& path, const std::string& group, const ProgressCallback& on_progress) {
  const CheckpointReader file(path);
  NamedTensors tensors;
  for (const std::string& name : file.reader().arrays()) {
    if (!name.starts_with(group + "/")) continue;
    const h5::Array array = file.open(name);
    const at::ScalarType real = array.element() == ElementType::float64 ? at::kDouble : at::kFloat;
    tensors.emplace_back(name.substr(group.size() + 1),
                         at::empty(array.shape(), is_float(array.element()) ? real : at::kLong));
  }
  load_tensors(path, in_group(group, tensors), on_progress);
  return tensors;
}

}  // namespace dtrain::checkpoint
