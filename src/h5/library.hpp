#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>

#include "dtrain/h5/element.hpp"
#include "dtrain/h5/handle.hpp"

namespace dtrain::h5 {

/// Held during every call into the library, which many sites build without thread safety.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_library();

/// For opening a file with no lock, which some cluster file systems lack.
Handle access_properties();

/// Creation properties of a class such as H5P_FILE_CREATE. With no times in a file, the same contents make
/// the same bytes.
Handle timeless_properties(hid_t kind);

/// The innermost cause of the call that just failed.
std::string last_error();

hid_t native_type(Element element);
/// The integers beneath an enumeration, or else a copy of the type.
Handle base_type(hid_t type);

}  // namespace dtrain::h5
