#include "description.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace dtrain::h5 {
namespace {

/// h5py stores booleans as an enumeration of FALSE and TRUE.
bool is_bool(hid_t type) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, "FALSE") >= 0 &&
         H5Tget_member_index(type, "TRUE") >= 0;
}

std::string number_text(hid_t type, std::string_view family) {
  const size_t size = H5Tget_size(type);
  const bool big_endian = size > 1 && H5Tget_order(type) == H5T_ORDER_BE;
  return fmt::format("{}{}{}", big_endian ? "big-endian " : "", family, 8 * size);
}

std::string type_text(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_INTEGER) return number_text(type, H5Tget_sign(type) == H5T_SGN_2 ? "int" : "uint");
  if (kind == H5T_FLOAT) return number_text(type, "float");
  if (kind == H5T_ENUM) return is_bool(type) ? "bool" : "enum";
  if (kind == H5T_STRING) return "text";
  if (kind == H5T_COMPOUND) return "compound";
  if (kind == H5T_VLEN) return "variable-length";
  if (kind == H5T_ARRAY) return "array";
  return kind == H5T_REFERENCE ? "reference" : "opaque";
}

std::string layout_text(hid_t properties) {
  const H5D_layout_t layout = H5Pget_layout(properties);
  if (layout == H5D_COMPACT) return "compact";
  if (layout == H5D_CHUNKED) return "chunked";
  if (layout == H5D_VIRTUAL) return "virtual";
  return H5Pget_external_count(properties) > 0 ? "external" : "contiguous";
}

}  // namespace

std::vector<Filter> filters_of(hid_t properties) {
  std::vector<Filter> filters(std::max(H5Pget_nfilters(properties), 0));
  for (unsigned i = 0; i < filters.size(); ++i) {
    Filter& filter = filters[i];
    std::array<char, 64> name{};
    size_t parameters = 1;
    filter.id = H5Pget_filter2(properties, i, nullptr, &parameters, &filter.first_parameter, name.size(),
                               name.data(), nullptr);
    // A filter plug-in's name may be followed by a semicolon and a URL, which are dropped.
    const std::string_view whole(name.data());
    filter.name = filter.id == H5Z_FILTER_DEFLATE ? "gzip" : whole.substr(0, whole.find(';'));
    if (filter.name.empty()) filter.name = fmt::format("filter {}", filter.id);
  }
  return filters;
}

std::vector<int64_t> chunk_shape_of(hid_t properties) {
  if (H5Pget_layout(properties) != H5D_CHUNKED) return {};
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  const int rank = H5Pget_chunk(properties, H5S_MAX_RANK, chunk.data());
  return {chunk.begin(), chunk.begin() + std::max(rank, 0)};
}

std::vector<int64_t> shape_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  std::array<hsize_t, H5S_MAX_RANK> shape{};
  const int rank = H5Sget_simple_extent_dims(space.get(), shape.data(), nullptr);
  return {shape.begin(), shape.begin() + std::max(rank, 0)};
}

double chunk_count(std::span<const int64_t> shape, std::span<const int64_t> chunk) {
  double count = 1;
  for (size_t axis = 0; axis < std::min(shape.size(), chunk.size()); ++axis) {
    count *= std::ceil(static_cast<double>(static_cast<hsize_t>(shape[axis])) /
                       static_cast<double>(std::max<int64_t>(chunk[axis], 1)));
  }
  return count;
}

std::optional<ElementType> element_of(hid_t type) {
  const Handle base = base_type(type);
  const size_t size = H5Tget_size(base.get());
  if (H5Tget_class(base.get()) == H5T_FLOAT) return size <= 4 ? ElementType::float32 : ElementType::float64;
  if (H5Tget_class(base.get()) != H5T_INTEGER) return std::nullopt;
  const bool has_sign = H5Tget_sign(base.get()) == H5T_SGN_2;
  if (size == 1) return has_sign ? ElementType::int8 : ElementType::uint8;
  if (size == 2) return has_sign ? ElementType::int16 : ElementType::uint16;
  if (size <= 4) return has_sign ? ElementType::int32 : ElementType::uint32;
  return has_sign ? ElementType::int64 : ElementType::uint64;
}

ObjectInfo describe(hid_t object, std::string path) {
  ObjectInfo item{.path = std::move(path)};
  if (object < 0) item.kind = ObjectInfo::Kind::broken_link;
  if (object < 0 || H5Iget_type(object) != H5I_DATASET) return item;
  const Handle type(H5Dget_type(object));
  const Handle properties(H5Dget_create_plist(object));
  item.kind = element_of(type.get()) ? ObjectInfo::Kind::numbers : ObjectInfo::Kind::other_data;
  item.type = type_text(type.get());
  item.shape = shape_of(object);
  item.layout = layout_text(properties.get());
  item.chunk = chunk_shape_of(properties.get());
  for (const Filter& filter : filters_of(properties.get())) item.filters.push_back(filter.name);
  // HDF5 may visit every chunk that the shape declares, even those that were never written.
  constexpr double kMaxChunksVisited = 1 << 24;
  item.stored_bytes = chunk_count(item.shape, item.chunk) > kMaxChunksVisited
                          ? -1
                          : static_cast<int64_t>(H5Dget_storage_size(object));
  return item;
}

}  // namespace dtrain::h5
