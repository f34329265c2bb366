#pragma once

#include <fmt/format.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace dtrain {

/// A failure whose message says what failed, the value and the remedy. Caught once, in main.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Wrong arguments, config or data: the same command would fail again.
class InputError : public Error {
 public:
  using Error::Error;
};

/// What to tell the user of any exception, LibTorch's among them.
std::string message_of(const std::exception& error);

inline int exit_status(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
}

}  // namespace dtrain
