#include "dtrain/checkpoint/checkpoint.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "dtrain/core/checksum.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::checkpoint {
namespace {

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
  explicit CheckpointReader(const fs::path& path) : reader_(path) {
    if (!reader_.is_array("checksums")) return;
    checksums_ = parsed("checksums", reader_.read_text("checksums"), parse_json_table);
  }

  [[nodiscard]] const h5::Reader& reader() const { return reader_; }
  [[nodiscard]] const nlohmann::json& checksums() const { return checksums_; }

  /// Refuses a dataset that declares more values than the file could hold, before memory is taken for them.
  [[nodiscard]] h5::Array open(const std::string& name) const {
    // dtrain does not compress a checkpoint, but a user may have. Deflate shrinks data by less than this.
    constexpr double kMaxCompression = 1100;
    h5::Array array = reader_.open_array(name);
    auto bytes = static_cast<double>(size_of(array.element()));
    for (const int64_t extent : array.shape()) bytes *= static_cast<double>(extent);
    if (bytes <= kMaxCompression * static_cast<double>(fs::file_size(reader_.path()))) return array;
    throw DamageError(reader_.path(), fmt::format("its {} is far larger than the file", excerpt(name)));
  }

  [[nodiscard]] std::string text(const std::string& name) const {
    const std::string contents = reader_.read_text(name);
    check(name, std::as_bytes(std::span(contents)));
    return contents;
  }

  [[nodiscard]] Json object(const std::string& name) const { return parsed(name, text(name), parse_json); }

  void read(const std::string& name, ElementType element, std::span<std::byte> out) const {
    reader_.open_array(name).read_all(element, out);
    check(name, out);
  }

  [[nodiscard]] std::shared_ptr<const std::string> script() const {
    if (!checksums_.contains("script") && !reader_.is_array("script")) return nullptr;
    std::string bytes(product(open("script").shape()), '\0');
    read("script", ElementType::uint8, std::as_writable_bytes(std::span(bytes)));
    return std::make_shared<const std::string>(std::move(bytes));
  }

 private:
  template <class Parsed>
  [[nodiscard]] Parsed parsed(const std::string& name, const std::string& contents,
                              Parsed (*parse)(std::string_view)) const {
    Parsed json;
    try {
      json = parse(contents);
    } catch (const InputError& error) {
      throw DamageError(reader_.path(), fmt::format("its '{}' cannot be read, as {}", name, error.what()));
    }
    if (!json.is_object()) throw DamageError(reader_.path(), fmt::format("its '{}' is no JSON object", name));
    return json;
  }

  void check(const std::string& name, std::span<const std::byte> bytes) const {
    if (checksums_.is_null() || checksums_.value(name, nlohmann::json()) == checksum(bytes)) return;
    throw DamageError(reader_.path(), fmt::format("its '{}' does not match its checksum", name));
  }

  h5::Reader reader_;
  /// The checksums are null in format 1, and in a file whose owner has edited it and removed them.
  nlohmann::json checksums_;
};

void check_version(const fs::path& path, int64_t version) {
  if (version <= kCheckpointFormatVersion) return;
  throw InputError("{} has format version {}, and this dtrain reads up to {}. Use a newer dtrain.",
                   path.string(), version, kCheckpointFormatVersion);
}

void read_everything(const fs::path& path, const ProgressCallback& on_progress) {
  read_header(path);
  const CheckpointReader file(path);
  std::vector<std::string> names = file.reader().arrays();
  // The checksums list the datasets too, which matters if damage to a group hides its members from `arrays`.
  for (const auto& [name, crc] : file.checksums().items()) {
    if (name.find('/') != std::string::npos) names.push_back(name);
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  std::vector<std::byte> bytes;
  for (const std::string& name : names) {
    if (!name.starts_with("model/") && !name.starts_with("optimizer/") && !name.starts_with("ema/")) continue;
    const h5::Array array = file.open(name);
    bytes.resize(product(array.shape()) * size_of(array.element()));
    file.read(name, array.element(), bytes);
    on_progress();
  }
}

std::optional<std::string> find_damage_once(const fs::path& path, const ProgressCallback& on_progress) {
  const io::File readable(path, io::File::Mode::read);
  if (!h5::is_hdf5(path)) return "it is cut short, or its start is overwritten";
  check_version(path, h5::Reader(path).read_attribute("format_version").value_or(0));
  try {
    read_everything(path, on_progress);
    return std::nullopt;
  } catch (const DamageError& damage) {
    return damage.finding();
  } catch (const InputError&) {
    return "part of it is missing or cannot be read";
  }
}

}  // namespace

at::ScalarType stored_type(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return at::kLong;
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

ElementType element_of(const at::Tensor& stored) {
  if (!stored.is_floating_point()) return ElementType::int64;
  return stored.scalar_type() == at::kDouble ? ElementType::float64 : ElementType::float32;
}

bool has_tensor(const fs::path& path, const std::string& name) {
  return std::ranges::count(h5::Reader(path).arrays(), name) > 0;
}

void write_checkpoint(const fs::path& path, const CheckpointHeader& header, const NamedTensors& tensors,
                      const ProgressCallback& on_progress) {
  // Allow other writers: an older job that has lost the run's lock may still be saving this same step.
  h5::Writer writer(path, on_progress, io::AtomicFile::Writers::many);
  writer.write_attribute("format_version", kCheckpointFormatVersion);
  writer.write_attribute("step", header.step);
  nlohmann::json checksums;
  const auto text = [&](const char* name, const std::string& contents) {
    checksums[name] = checksum(std::as_bytes(std::span(contents)));
    writer.write_text(name, contents);
  };
  text("config", header.config);
  text("data", to_json_line(header.data));
  text("progress", to_json_line(header.progress));
  if (header.script) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(*header.script));
    checksums["script"] = checksum(bytes);
    writer.write_array("script", ElementType::uint8, std::vector{std::ssize(bytes)}, bytes);
  }
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor packed = tensor.to(stored_type(tensor)).contiguous();
    checksums[name] = checksum(bytes_of(packed));
    writer.write_array(name, element_of(packed), packed.sizes().vec(), bytes_of(packed));
  }
  writer.write_text("checksums", checksums.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  writer.commit();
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
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : into) {
    const std::vector<int64_t> shape = file.reader().open_array(name).shape();
    if (shape != tensor.sizes().vec()) {
      throw InputError(
          "{}: '{}' has the shape {}, but this model needs {}. It is another model's checkpoint.",
          path.string(), name, shape_text(shape), shape_text(tensor.sizes().vec()));
    }
    const at::Tensor host = at::empty(tensor.sizes(), stored_type(tensor));
    file.read(name, element_of(host), bytes_of(host));
    tensor.copy_(host);
    on_progress();
  }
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

std::optional<std::string> find_damage(const fs::path& path, const ProgressCallback& on_progress) {
  if (!find_damage_once(path, on_progress)) return std::nullopt;
  // HDF5 cannot tell a file system's error from a damaged file. A plain read throws only for the former.
  io::read_in_blocks(path, [&](int64_t, std::span<const std::byte>) { on_progress(); });
  return find_damage_once(path, on_progress);
}

}  // namespace dtrain::checkpoint
