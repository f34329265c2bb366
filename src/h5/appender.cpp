#include "dtrain/h5/appender.hpp"

#include <algorithm>

#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"
#include "library.hpp"

namespace dtrain::h5 {
namespace {

/// Chunks are small, since even a dataset of one row takes up a whole chunk on disk.
constexpr size_t kChunkBytes = size_t{64} << 10;

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), H5T_VARIABLE);
  H5Tset_cset(type.get(), H5T_CSET_UTF8);
  return type;
}

/// Chooses a chunk shape within kChunkBytes: whole rows if a row fits, or else a part of one row.
std::vector<hsize_t> chunk_for(std::span<const int64_t> row_shape, size_t element_bytes) {
  std::vector<hsize_t> chunk(row_shape.size() + 1);
  hsize_t elements_left = kChunkBytes / element_bytes;
  for (size_t axis = row_shape.size(); axis > 0; --axis) {
    const hsize_t extent = std::max<int64_t>(row_shape[axis - 1], 1);
    // Split the axis evenly, so that its last chunk is not mostly padding.
    const hsize_t chunks = (extent + elements_left - 1) / elements_left;
    chunk[axis] = (extent + chunks - 1) / chunks;
    elements_left /= chunk[axis];
  }
  chunk[0] = elements_left;
  return chunk;
}

const char* checked_c_str(const std::string& text, const fs::path& file, const std::string& name) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  throw InputError("cannot write {} to '{}' in {}: an HDF5 text cannot hold a NUL character. Remove it.",
                   excerpt(text), name, file.string());
}

fs::path checked_file_path(const fs::path& path) {
  if (path.has_filename() && !is_folder(path)) return path;
  throw InputError("cannot write {}: it is a folder. Name a file.", path.string());
}

}  // namespace

Appender::Appender(const fs::path& path) : path_(checked_file_path(path)), atomic_(path) {
  const auto lock = lock_library();
  const Handle properties = access_properties();
  H5Pset_libver_bounds(properties.get(), H5F_LIBVER_V18, H5F_LIBVER_V110);
  // Turn off the chunk cache, so that a full disk fails the append itself and `close` has no values to write.
  H5Pset_cache(properties.get(), 0, 0, 0, 0);
  const Handle creation = untimed_properties(H5P_FILE_CREATE);
  file_ = Handle(H5Fcreate(atomic_.temporary().c_str(), H5F_ACC_TRUNC, creation.get(), properties.get()));
  if (!file_) {
    throw InputError("cannot write {}: {}. Name a file in a folder that exists and has room.", path_.string(),
                     last_error());
  }
}

void Appender::append(const std::string& name, ElementType element, std::span<const int64_t> row_shape,
                      std::span<const std::byte> rows) {
  const int64_t row_bytes = product(row_shape) * size_of(element);
  const int64_t count = row_bytes > 0 ? std::ssize(rows) / row_bytes : 0;
  if (count * row_bytes != std::ssize(rows)) {
    throw Error("{}: {} are not whole rows of {} {} for '{}'.", path_.string(),
                pluralize(std::ssize(rows), "byte"), name_of(element), shape_text(row_shape), name);
  }
  const auto lock = lock_library();
  extend(column(name, native_type(element), row_shape), count, rows.data());
}

void Appender::append_texts(const std::string& name, std::span<const std::string> texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(checked_c_str(text, path_, name));
  const auto lock = lock_library();
  extend(column(name, text_type().get(), {}), std::ssize(texts), static_cast<const void*>(pointers.data()));
}

void Appender::set_attribute(const std::string& name, const std::string& text) {
  const char* c_str = checked_c_str(text, path_, name);
  const auto lock = lock_library();
  check_open();
  if (H5Aexists(file_.get(), name.c_str()) > 0) check(H5Adelete(file_.get(), name.c_str()));
  const Handle type = text_type();
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(
      H5Acreate2(file_.get(), name.c_str(), type.get(), space.get(), H5P_DEFAULT, H5P_DEFAULT));
  check(attribute.get());
  check(H5Awrite(attribute.get(), type.get(), static_cast<const void*>(&c_str)));
}

void Appender::close() {
  {
    const auto lock = lock_library();
    check_open();
    for (auto& [name, open] : columns_) check(H5Dclose(open.dataset.release()));
    // HDF5 writes its metadata on close, so a full disk may show only here.
    check(H5Fclose(file_.release()));
  }
  atomic_.commit();
}

Appender::Column& Appender::column(const std::string& name, int64_t type,
                                   std::span<const int64_t> row_shape) {
  check_open();
  if (const auto found = columns_.find(name); found != columns_.end()) {
    Column& known = found->second;
    const auto known_shape = std::span(known.shape).subspan(1);
    if (H5Tequal(known.type.get(), type) > 0 && std::ranges::equal(known_shape, row_shape)) return known;
    throw Error("{}: the rows of '{}' must all have one type and shape, but {} follows {}.", path_.string(),
                name, shape_text(row_shape), shape_text(known_shape));
  }
  std::vector<int64_t> shape = {0};
  for (const int64_t extent : row_shape) shape.push_back(extent);
  const std::vector<hsize_t> dimensions(shape.begin(), shape.end());
  // HDF5 allows chunks on an axis of length 0 only if that axis is unlimited.
  std::vector<hsize_t> limits = dimensions;
  std::ranges::replace(limits, hsize_t{0}, H5S_UNLIMITED);
  const int rank = static_cast<int>(shape.size());
  const Handle space(H5Screate_simple(rank, dimensions.data(), limits.data()));
  const Handle creation = untimed_properties(H5P_DATASET_CREATE);
  H5Pset_chunk(creation.get(), rank, chunk_for(row_shape, H5Tget_size(type)).data());
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.get(), 1);
  H5Pset_char_encoding(links.get(), H5T_CSET_UTF8);
  Handle dataset(
      H5Dcreate2(file_.get(), name.c_str(), type, space.get(), links.get(), creation.get(), H5P_DEFAULT));
  if (!dataset) throw Error("cannot make the dataset '{}' in {}: {}.", name, path_.string(), last_error());
  return columns_[name] = {.dataset = std::move(dataset), .type = Handle(H5Tcopy(type)), .shape = shape};
}

void Appender::extend(Column& column, int64_t rows, const void* values) {
  if (rows == 0) return;
  std::vector<hsize_t> start(column.shape.size(), 0);
  start[0] = column.shape[0];
  column.shape[0] += rows;
  std::vector<hsize_t> count(column.shape.begin(), column.shape.end());
  check(H5Dset_extent(column.dataset.get(), count.data()));
  count[0] = rows;
  const Handle in_file(H5Dget_space(column.dataset.get()));
  H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
  const Handle in_memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
  check(
      H5Dwrite(column.dataset.get(), column.type.get(), in_memory.get(), in_file.get(), H5P_DEFAULT, values));
}

void Appender::check_open() const {
  if (failed_) throw Error("cannot finish {}, since a part of it could not be written.", path_.string());
  if (!file_) throw Error("{} is already closed.", path_.string());
}

void Appender::check(int64_t status) {
  if (status >= 0) return;
  failed_ = true;
  throw Error("cannot write {}: {}. Check the free space and the quota.", path_.string(), last_error());
}

}  // namespace dtrain::h5
