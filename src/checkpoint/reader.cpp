#include "checkpoint/reader.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/checksum.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::checkpoint {
namespace {

template <class Parsed>
Parsed parsed(const fs::path& path, const std::string& name, const std::string& contents,
              Parsed (*parse)(std::string_view)) {
  Parsed json;
  try {
    json = parse(contents);
  } catch (const InputError& error) {
    throw DamageError(path, fmt::format("its '{}' cannot be read, as {}", name, error.what()));
  }
  if (!json.is_object()) throw DamageError(path, fmt::format("its '{}' is no JSON object", name));
  return json;
}

}  // namespace

CheckpointReader::CheckpointReader(const fs::path& path) : reader_(path) {
  if (!reader_.is_array("checksums")) return;
  checksums_ = parsed(path, "checksums", reader_.read_text("checksums"), parse_json_table);
}

h5::Array CheckpointReader::open(const std::string& name) const {
  // dtrain does not compress a checkpoint, but a user may have. Deflate shrinks data by less than this.
  constexpr double kMaxCompression = 1100;
  h5::Array array = reader_.open_array(name);
  auto bytes = static_cast<double>(size_of(array.element()));
  for (const int64_t extent : array.shape()) bytes *= static_cast<double>(extent);
  if (bytes <= kMaxCompression * static_cast<double>(fs::file_size(reader_.path()))) return array;
  throw DamageError(reader_.path(), fmt::format("its {} is far larger than the file", excerpt(name)));
}

h5::Array CheckpointReader::open_for(const std::string& name, const at::Tensor& tensor) const {
  h5::Array array = reader_.open_array(name);
  if (array.shape() == tensor.sizes().vec()) return array;
  throw InputError("{}: '{}' has the shape {}, but this model needs {}. It is another model's checkpoint.",
                   reader_.path().string(), name, shape_text(array.shape()),
                   shape_text(tensor.sizes().vec()));
}

std::string CheckpointReader::text(const std::string& name) const {
  const std::string contents = reader_.read_text(name);
  check(name, checksum(std::as_bytes(std::span(contents))));
  return contents;
}

Json CheckpointReader::object(const std::string& name) const {
  return parsed(reader_.path(), name, text(name), parse_json);
}

std::shared_ptr<const std::string> CheckpointReader::script() const {
  if (!checksums_.contains("script") && !reader_.is_array("script")) return nullptr;
  const h5::Array array = open("script");
  std::string bytes(product(array.shape()), '\0');
  array.read_all(ElementType::uint8, std::as_writable_bytes(std::span(bytes)));
  check("script", checksum(std::as_bytes(std::span(bytes))));
  return std::make_shared<const std::string>(std::move(bytes));
}

void CheckpointReader::load(const std::string& name, const at::Tensor& tensor,
                            const ProgressCallback& on_progress) const {
  const h5::Array array = open_for(name, tensor);
  const at::Tensor target = tensor.detach();
  const at::Tensor packed = target.is_contiguous() ? target : at::empty(target.sizes(), target.scalar_type());
  check(name, read_into(array, {.end = packed.numel()}, packed.view(-1), on_progress));
  if (!packed.is_same(target)) target.copy_(packed);
}

uint32_t CheckpointReader::read_blocks(const h5::Array& array, ElementType element, Range elements,
                                       const BlockConsumer& consume) {
  constexpr int64_t kBlockElements = 1 << 20;
  if (elements.size() == 0) return 0;
  const bool is_scalar = array.shape().empty();
  const int64_t row = is_scalar ? 1 : product(std::span(array.shape()).subspan(1));
  const int64_t rows_at_once = std::max(ceil_div(kBlockElements, row), array.compressed_chunk_rows());
  const Range rows{.begin = elements.begin / row, .end = ceil_div(elements.end, row)};
  const int64_t width = size_of(element);
  std::vector<std::byte> bytes;
  uint32_t crc = 0;
  for (int64_t first = rows.begin; first < rows.end; first += rows_at_once) {
    const Range block = Range{.begin = first, .end = first + rows_at_once}.within(rows);
    bytes.resize(block.size() * row * width);
    is_scalar ? array.read_all(element, bytes) : array.read_rows(block, element, bytes);
    const Range wanted = elements.within({.begin = block.begin * row, .end = block.end * row});
    const auto values =
        std::span(bytes).subspan((wanted.begin - (first * row)) * width, wanted.size() * width);
    crc = checksum(values, crc);
    consume(wanted, values);
  }
  return crc;
}

uint32_t CheckpointReader::read_into(const h5::Array& array, Range elements, const at::Tensor& flat,
                                     const ProgressCallback& on_progress) {
  const at::ScalarType type = stored_type(flat);
  return read_blocks(array, element_of(flat), elements, [&](Range block, std::span<const std::byte> values) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the tensor is only read.
    const at::Tensor host = at::from_blob(const_cast<std::byte*>(values.data()), {block.size()}, type);
    part_of(flat, block.moved_by(-elements.begin)).copy_(host);
    on_progress();
  });
}

void CheckpointReader::check(const std::string& name, uint32_t crc) const {
  if (checksums_.is_null() || checksums_.value(name, nlohmann::json()) == crc) return;
  throw DamageError(reader_.path(), fmt::format("its '{}' does not match its checksum", name));
}

}  // namespace dtrain::checkpoint
