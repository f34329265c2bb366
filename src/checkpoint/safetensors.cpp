#include "dtrain/checkpoint/safetensors.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <bit>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/json.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little);

/// A safetensors file is the length of its header, that header in JSON, and then the values.
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;
constexpr int kMaxNesting = 8;

struct Type {
  std::string_view name;
  at::ScalarType scalar;
};

constexpr std::array<Type, 10> kTypes = {{{"F64", at::kDouble},
                                          {"F32", at::kFloat},
                                          {"F16", at::kHalf},
                                          {"BF16", at::kBFloat16},
                                          {"I64", at::kLong},
                                          {"I32", at::kInt},
                                          {"I16", at::kShort},
                                          {"I8", at::kChar},
                                          {"U8", at::kByte},
                                          {"BOOL", at::kBool}}};

/// Says what to do about a file that is not safetensors, from its first bytes.
std::string wrong_format_hint(std::string_view start) {
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2")) {
    return "is a file of torch.save or torch.jit, which dtrain takes no weights from. In Python: "
           "safetensors.torch.save_model(model, 'weights.safetensors')";
  }
  if (start.starts_with("version ")) {
    return "is a Git LFS pointer, not the weights. Fetch them with git lfs pull";
  }
  if (start.starts_with('{')) {
    return "is JSON. If it is the index of several safetensors files, save the weights as one file";
  }
  return "is neither safetensors nor a dtrain checkpoint, or is cut short. Copy it again";
}

/// Parses to the unordered `json` type, because an ordered one takes quadratic time with many tensors.
nlohmann::json parse_header(const std::string& text) {
  return nlohmann::json::parse(text, [](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
    if (depth > kMaxNesting) throw InputError("its header is nested more than {} deep", kMaxNesting);
    return true;
  });
}

at::Tensor read_tensor(const io::File& file, const std::string& name, const nlohmann::json& entry,
                       Range values) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypes, type_name, &Type::name);
  if (type == kTypes.end()) {
    throw InputError("{} has the type {}; save it as float32", excerpt(name), excerpt(type_name));
  }
  const auto shape = entry.at("shape").get<std::vector<int64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<int64_t, 2>>();
  if (begin < 0 || end < begin || end > values.size()) {
    throw InputError("{} lies past its end, so it is cut short", excerpt(name));
  }
  // The size is computed in double, so that a damaged shape cannot overflow it.
  auto bytes = static_cast<double>(at::elementSize(type->scalar));
  for (const int64_t extent : shape) bytes *= static_cast<double>(extent);
  if (bytes != static_cast<double>(end - begin)) {
    throw InputError("{} has the shape {}, but {}", excerpt(name), shape_text(shape),
                     bytes_text(end - begin));
  }
  const at::Tensor tensor = at::empty(shape, type->scalar);
  file.read_at(values.begin + begin, bytes_of(tensor));
  return tensor;
}

/// Calls `use` with the open file, its header and the byte range of its values. Errors name the file.
void with_header(const fs::path& path,
                 const std::function<void(const io::File&, const nlohmann::json&, Range)>& use) {
  const io::File file(path, io::File::Mode::read);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::array<char, kLengthBytes> start{};
  file.read_at(0, std::as_writable_bytes(std::span(start).first(std::min(size, kLengthBytes))));
  const auto length = std::bit_cast<int64_t>(start);
  if (length < 2 || length > std::min(size - kLengthBytes, kMaxHeaderBytes)) {
    throw InputError("{} {}.", path.string(), wrong_format_hint({start.data(), start.size()}));
  }
  std::string text(length, '\0');
  file.read_at(kLengthBytes, std::as_writable_bytes(std::span(text)));
  try {
    use(file, parse_header(text), {.begin = kLengthBytes + length, .end = size});
  } catch (const std::exception& error) {
    if (blame_of(error) == Blame::cluster || is_out_of_memory(error)) throw;
    throw InputError("{} cannot be read as safetensors ({}). Copy it again, or save it again.", path.string(),
                     bare_message_of(error));
  }
}

}  // namespace

std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path) {
  std::map<std::string, std::string> metadata;
  with_header(path, [&](const io::File& /*file*/, const nlohmann::json& header, Range /*values*/) {
    const nlohmann::json entries = header.value("__metadata__", nlohmann::json::object());
    for (const auto& [name, value] : entries.items()) {
      if (value.is_string()) metadata[name] = value;
    }
  });
  return metadata;
}

NamedTensors read_safetensors(const fs::path& path, const ProgressCallback& on_progress) {
  NamedTensors tensors;
  with_header(path, [&](const io::File& file, const nlohmann::json& header, Range values) {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      tensors.emplace_back(name, read_tensor(file, name, entry, values));
      on_progress();
    }
  });
  return tensors;
}

void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // The widest types come first, so that each value is aligned in a mapped file.
  NamedTensors sorted = tensors;
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& named) { return named.second.itemsize(); });
  Json header = {{"__metadata__", metadata}};
  size_t offset = 0;
  for (const auto& [name, tensor] : sorted) {
    const auto* type = std::ranges::find(kTypes, tensor.scalar_type(), &Type::scalar);
    if (type == kTypes.end()) {
      throw InputError("{} has the type {}, which cannot be exported.", name,
                       c10::toString(tensor.scalar_type()));
    }
    header[name] = {{"dtype", type->name},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string text = to_json_line(header);
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::ssize(text));

  io::AtomicFile atomic(path);
  io::File file(atomic.temporary(), io::File::Mode::replace);
  file.write({length.data(), length.size()});
  file.write(text);
  for (const auto& [name, tensor] : sorted) {
    const at::Tensor packed = tensor.detach().contiguous();
    file.write({static_cast<const char*>(packed.const_data_ptr()), packed.nbytes()});
  }
  atomic.commit();
}

}  // namespace dtrain::checkpoint
