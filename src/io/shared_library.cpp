#include "dtrain/io/shared_library.hpp"

#include <dlfcn.h>

#include <utility>

#include "dtrain/core/error.hpp"

namespace dtrain::io {
namespace {

/// Loads the dependency that the `dlerror` text `reason` names. A library from a Python package expects
/// `import torch` to have loaded all of LibTorch; dtrain links only some of it, but its RPATH finds the rest.
bool load_missing_dependency(const std::string& reason) {
  const std::string name = reason.substr(0, reason.find(": "));
  return name.find('/') == std::string::npos && dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr;
}

}  // namespace

void* load_library(const fs::path& path, std::string_view key) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) {
    throw InputError(
        "{0}: there is no file {1}. Give --{0} with the library's path, which every node must see.", key,
        path.string());
  }
  std::string reason;
  do {
    // The path must be absolute, since `dlopen` looks for a bare file name in the system's folders.
    if (void* library = dlopen(fs::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    const std::string before = std::exchange(reason, dlerror());
    if (reason == before) break;
  } while (load_missing_dependency(reason));
  throw InputError(
      "{}: {} cannot be loaded ({}). Build it against this dtrain and its LibTorch, which dtrain --version "
      "names, with no Python bindings, and put the libraries that it needs on LD_LIBRARY_PATH.",
      key, path.string(), reason);
}

}  // namespace dtrain::io
