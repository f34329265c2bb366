#include "dtrain/checkpoint/checkpoint.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain {
namespace {

Element element_of(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return Element::float32;
  if (tensor.scalar_type() == at::kLong) return Element::int64;
  throw Error("a checkpoint cannot hold tensors of type {}.", c10::toString(tensor.scalar_type()));
}

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

void write_tensors(h5::Writer& writer, const std::string& group, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor host = tensor.detach().cpu().contiguous();
    writer.array(group + name, element_of(host), host.sizes().vec(), bytes_of(host));
  }
}

void load_tensors(const fs::path& path, const std::string& group, const NamedTensors& into) {
  const h5::Reader reader(path);
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : into) {
    const h5::Array array = reader.array(group + name);
    if (array.shape() != tensor.sizes().vec()) {
      throw InputError(
          "{}: '{}' has the shape {}, but this model needs {}. It is another model's checkpoint.",
          path.string(), name, shape_text(array.shape()), shape_text(tensor.sizes().vec()));
    }
    const at::Tensor host = at::empty(tensor.sizes(), tensor.scalar_type());
    array.read_all(element_of(host), bytes_of(host));
    tensor.copy_(host);
  }
}

}  // namespace

void write_checkpoint(const fs::path& path, const CheckpointHeader& header, const NamedTensors& model,
                      const NamedTensors& optimizer) {
  h5::Writer writer(path);
  writer.attribute("format_version", kCheckpointFormatVersion);
  writer.attribute("step", header.step);
  writer.text("config", header.config);
  writer.text("data", to_line(header.data));
  writer.text("progress", to_line(header.progress));
  write_tensors(writer, "model/", model);
  write_tensors(writer, "optimizer/", optimizer);
  writer.commit();
}

CheckpointHeader read_header(const fs::path& path) {
  const h5::Reader reader(path);
  const auto version = reader.attribute("format_version");
  const auto step = reader.attribute("step");
  if (!version || !step) {
    throw InputError("{} is not a dtrain checkpoint. Give a run's folder, or a file in its checkpoints/.",
                     path.string());
  }
  if (*version > kCheckpointFormatVersion) {
    throw InputError("{} has format version {}, and this dtrain reads up to {}. Use a newer dtrain.",
                     path.string(), *version, kCheckpointFormatVersion);
  }
  const auto object = [&](const char* name) {
    Json json = Json::parse(reader.text(name), nullptr, /*allow_exceptions=*/false);
    if (!json.is_object()) {
      throw InputError("{} is damaged: its '{}' is not JSON. Use an earlier checkpoint.", path.string(),
                       name);
    }
    return json;
  };
  return {
      .step = *step, .config = reader.text("config"), .data = object("data"), .progress = object("progress")};
}

void load_model(const fs::path& path, const NamedTensors& into) { load_tensors(path, "model/", into); }

void load_optimizer(const fs::path& path, const NamedTensors& into) {
  load_tensors(path, "optimizer/", into);
}

}  // namespace dtrain
