#include "dtrain/core/error.hpp"
#include "dtrain/h5/file.hpp"
#include "library.hpp"

namespace dtrain::h5 {

Writer::Writer(const fs::path& path, ProgressCallback on_progress, io::AtomicFile::Writers writers,
               int64_t alignment)
    : path_(path), atomic_(path, writers), values_(atomic_.temporary(), std::move(on_progress)) {
  const auto lock = lock_library();
  const Handle properties = access_properties();
  H5Pset_libver_bounds(properties.get(), H5F_LIBVER_V18, H5F_LIBVER_V110);
  // Preallocate no blocks, so that almost every byte of the file is covered by some checksum.
  H5Pset_meta_block_size(properties.get(), 0);
  H5Pset_small_data_block_size(properties.get(), 0);
  H5Pset_alignment(properties.get(), 1, alignment);
  const Handle creation = untimed_properties(H5P_FILE_CREATE);
  file_ = Handle(H5Fcreate(atomic_.temporary().c_str(), H5F_ACC_TRUNC, creation.get(), properties.get()));
  check(file_.get());
}

void Writer::write_array(const std::string& name, ElementType element, std::span<const int64_t> shape,
                         std::span<const std::byte> bytes) {
  if (product(shape) * size_of(element) != std::ssize(bytes)) {
    throw Error("'{}' does not fill its shape.", name);
  }
  write_at(reserve(name, element, shape).begin, bytes);
}

Range Writer::reserve(const std::string& name, ElementType element, std::span<const int64_t> shape) {
  const int64_t bytes = product(shape) * size_of(element);
  values_.report_progress();
  const auto lock = lock_library();
  const std::vector<hsize_t> dimensions(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(static_cast<int>(dimensions.size()), dimensions.data(), nullptr));
  Handle dataset = create(name, native_type(element), space.get());
  const auto offset = static_cast<int64_t>(bytes == 0 ? 0 : H5Dget_offset(dataset.get()));
  check(offset);
  check(H5Dclose(dataset.release()));
  return {.begin = offset, .end = offset + bytes};
}

void Writer::write_text(const std::string& name, const std::string& contents) {
  values_.report_progress();
  const auto lock = lock_library();
  const Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), contents.size() + 1);
  H5Tset_cset(type.get(), H5T_CSET_UTF8);
  Handle dataset = create(name, type.get(), Handle(H5Screate(H5S_SCALAR)).get());
  check(H5Dwrite(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, contents.c_str()));
  check(H5Dclose(dataset.release()));
}

void Writer::write_attribute(const std::string& name, int64_t value, const std::string& group) {
  const auto lock = lock_library();
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate_by_name(file_.get(), group.c_str(), name.c_str(), H5T_NATIVE_INT64,
                                           space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  check(attribute.get());
  check(H5Awrite(attribute.get(), H5T_NATIVE_INT64, &value));
}

void Writer::commit() {
  // Sync first: on a network file system, H5Fclose would otherwise flush the values under the HDF5 lock.
  values_.sync();
  {
    const auto lock = lock_library();
    // HDF5 writes its metadata on close, so a full disk may show only here.
    check(H5Fclose(file_.release()));
  }
  atomic_.commit([&] { values_.report_progress(); });
}

Handle Writer::create(const std::string& name, int64_t type, int64_t space) const {
  const Handle creation = untimed_properties(H5P_DATASET_CREATE);
  H5Pset_alloc_time(creation.get(), H5D_ALLOC_TIME_EARLY);
  H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER);
  // Create the parent groups here, since those that HDF5 creates implicitly would have timestamps.
  const Handle untimed = untimed_properties(H5P_GROUP_CREATE);
  for (size_t end = name.find('/', 1); end != std::string::npos; end = name.find('/', end + 1)) {
    const std::string group = name.substr(0, end);
    if (H5Lexists(file_.get(), group.c_str(), H5P_DEFAULT) > 0) continue;
    check(Handle(H5Gcreate2(file_.get(), group.c_str(), H5P_DEFAULT, untimed.get(), H5P_DEFAULT)).get());
  }
  Handle dataset(
      H5Dcreate2(file_.get(), name.c_str(), type, space, H5P_DEFAULT, creation.get(), H5P_DEFAULT));
  check(dataset.get());
  // Flush now, or closing the file would write all datasets' headers in one long call with no progress.
  check(H5Oflush(dataset.get()));
  return dataset;
}

void Writer::check(int64_t status) const {
  if (status < 0) {
    throw Error("cannot write {}: {}. Check the free space and the quota.", path_.string(), last_error());
  }
}

}  // namespace dtrain::h5
