#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>

#include "dtrain/h5/element_type.hpp"
#include "dtrain/h5/handle.hpp"

namespace dtrain::h5 {

/// Takes the lock that every call into HDF5 must hold, since many sites build HDF5 without thread safety.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_library();

/// File access properties that turn off file locking, which some cluster file systems lack.
Handle access_properties();

/// Creation properties of the class `kind`, such as H5P_FILE_CREATE, with timestamps turned off so that equal
/// contents give byte-identical files.
Handle untimed_properties(hid_t kind);

/// The innermost message on HDF5's error stack, which explains the call that just failed.
std::string last_error();

hid_t native_type(ElementType element);
/// The underlying integer type if `type` is an enumeration, or else a copy of `type`.
Handle base_type(hid_t type);

}  // namespace dtrain::h5
