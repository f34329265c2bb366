#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdlib>

#include "description.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::h5 {
namespace {

constexpr size_t kChunkCacheSlots = 2003;
constexpr size_t kMaxTextBytes = size_t{1} << 30;

/// Throws InputError if a virtual dataset's source file is missing, since HDF5 would silently read zeros.
void check_virtual_sources(hid_t dataset, const fs::path& folder, const std::string& label) {
  const Handle properties(H5Dget_create_plist(dataset));
  size_t sources = 0;
  if (H5Pget_layout(properties.get()) != H5D_VIRTUAL || std::getenv("HDF5_VDS_PREFIX") != nullptr) return;
  H5Pget_virtual_count(properties.get(), &sources);
  for (size_t i = 0; i < sources; ++i) {
    std::string name(PATH_MAX, '\0');
    H5Pget_virtual_filename(properties.get(), i, name.data(), name.size());
    const fs::path source = name.substr(0, name.find('\0'));
    const bool is_pattern = name.find('%') != std::string::npos;
    if (is_pattern || fs::exists(source) || fs::exists(folder / source) ||
        fs::exists(folder / source.filename())) {
      continue;
    }
    throw InputError("{} is a virtual dataset whose source {} is missing. Put it back beside the file.",
                     label, source.string());
  }
}

}  // namespace

bool is_hdf5(const fs::path& path) {
  const auto lock = lock_library();
  return static_cast<bool>(Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access_properties().get())));
}

Reader::Reader(const fs::path& path) : path_(path) {
  const io::File readable(path, io::File::Mode::read);
  const auto lock = lock_library();
  const Handle properties = access_properties();
  H5Pset_cache(properties.get(), 0, kChunkCacheSlots, Array::kCacheBytes, 0);
  file_ = Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, properties.get()));
  if (!file_) {
    throw InputError("{} is not a whole HDF5 file ({}). Check the path, or copy the file again.",
                     path.string(), last_error());
  }
}

Handle Reader::open(const std::string& name) const {
  return Handle(H5Oopen(file_.get(), name.c_str(), H5P_DEFAULT));
}

bool Reader::is_array(const std::string& name) const {
  const auto lock = lock_library();
  return H5Iget_type(open(name).get()) == H5I_DATASET;
}

bool Reader::is_group(const std::string& name) const {
  const auto lock = lock_library();
  return H5Iget_type(open(name).get()) == H5I_GROUP;
}

std::vector<std::string> Reader::paths() const {
  const auto lock = lock_library();
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  H5Lvisit(file_.get(), H5_INDEX_NAME, H5_ITER_INC, collect, &names);
  return names;
}

std::vector<std::string> Reader::arrays() const {
  const auto lock = lock_library();
  std::vector<std::string> names = paths();
  std::erase_if(names, [&](const std::string& name) {
    return !element_of(Handle(H5Dget_type(open(name).get())).get());
  });
  return names;
}

ObjectInfo Reader::object_info(const std::string& path) const {
  const auto lock = lock_library();
  return describe(open(path).get(), path);
}

Array Reader::open_array(const std::string& name) const {
  const auto lock = lock_library();
  if (!is_array(name)) throw InputError("{} has no dataset '{}'.", path_.string(), name);
  Handle dataset = open(name);
  const std::string label = fmt::format("{}: '{}'", path_.string(), name);
  check_virtual_sources(dataset.get(), path_.parent_path(), label);
  return {std::move(dataset), label};
}

bool Reader::is_stored_here(const std::string& name) const {
  const auto lock = lock_library();
  const Handle object = open(name);
  std::string file(path_.native().size() + 2, '\0');
  const ssize_t length = H5Fget_name(object.get(), file.data(), file.size());
  return length >= 0 && file.substr(0, length) == path_.native();
}

std::vector<int64_t> Reader::read_integers(const std::string& name) const {
  const Array source = open_array(name);
  std::vector<int64_t> values(product(source.shape()));
  source.read_all(ElementType::int64, std::as_writable_bytes(std::span(values)));
  if (is_float(source.element())) {
    std::vector<double> reals(values.size());
    source.read_all(ElementType::float64, std::as_writable_bytes(std::span(reals)));
    if (!std::ranges::all_of(reals, [](double real) { return real == std::floor(real); })) {
      throw InputError("{}: '{}' must hold whole numbers.", path_.string(), name);
    }
  }
  return values;
}

std::string Reader::read_text(const std::string& name) const {
  const auto lock = lock_library();
  const Handle dataset = open(name);
  const Handle type(H5Dget_type(dataset.get()));
  const Handle space(H5Dget_space(dataset.get()));
  const bool is_text = H5Tget_class(type.get()) == H5T_STRING && H5Tis_variable_str(type.get()) == 0 &&
                       H5Sget_simple_extent_npoints(space.get()) == 1 &&
                       H5Tget_size(type.get()) < kMaxTextBytes;
  std::string contents(is_text ? H5Tget_size(type.get()) : 0, '\0');
  if (!is_text || H5Dread(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, contents.data()) < 0) {
    throw InputError("{} has no text at '{}'. The file is damaged, or of another kind.", path_.string(),
                     name);
  }
  return contents.substr(0, contents.find('\0'));
}

std::optional<int64_t> Reader::read_attribute(const std::string& name, const std::string& group) const {
  const auto lock = lock_library();
  const Handle attribute(H5Aopen_by_name(file_.get(), group.c_str(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
  const Handle space(H5Aget_space(attribute.get()));
  int64_t value = 0;
  if (H5Sget_simple_extent_npoints(space.get()) != 1 ||
      H5Aread(attribute.get(), H5T_NATIVE_INT64, &value) < 0) {
    return std::nullopt;
  }
  return value;
}

}  // namespace dtrain::h5
