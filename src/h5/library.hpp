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

/// The innermost cause of the call that just failed.
std::string last_error();

hid_t native_type(Element element);

}  // namespace dtrain::h5
